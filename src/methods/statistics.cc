#include "methods/statistics.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"

namespace tare {

void Peak::add(ConstMatrix rows) {
  Peak batch;
  batch.value_ = amax(rows);
  merge(batch);
}

void Peak::merge(const Peak& other) {
  if (std::isnan(other.value_) || other.value_ > value_) value_ = other.value_;
}

float scale_for(float peak, float top) {
  // Engines take a scale's reciprocal and multiply it by block scales, and neither may leave F32's normal range.
  constexpr float kSmallestScale = 0x1p-100F;
  return peak > 0 ? std::max(peak / top, kSmallestScale) : 1;
}

}  // namespace tare
