#include "methods/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"

namespace tare {

void Peak::add(ConstMatrix rows) {
  Peak batch;
  batch.value_ = amax(rows);
  merge(batch);
}

void Peak::merge(const Peak& other) {
  if (std::isnan(other.value_) || other.value_ > value_) value_ = other.value_;
}

void Channels::add(ConstMatrix batch) {
  rows += batch.rows;
  peaks.resize(batch.cols);
  magnitudes.resize(batch.cols);
  squares.resize(batch.cols);
  add_column_sums(batch, {peaks, magnitudes, squares});
}

void Channels::merge(const Channels& other) {
  if (rows == 0) {
    *this = other;
    return;
  }
  rows += other.rows;
  for (size_t i = 0; i < other.peaks.size(); ++i) {
    if (std::isnan(other.peaks[i]) || other.peaks[i] > peaks[i]) peaks[i] = other.peaks[i];
    magnitudes[i] += other.magnitudes[i];
    squares[i] += other.squares[i];
  }
}

float Channels::peak(std::span<const float> divisors) const {
  float top = 0;
  for (size_t i = 0; i < peaks.size(); ++i) {
    if (std::isnan(peaks[i])) return peaks[i];
    top = std::max(top, divisors.empty() ? peaks[i] : peaks[i] / divisors[i]);
  }
  return top;
}

void BlockGram::add(ConstMatrix batch) {
  sums.resize(batch.cols * block);
  parallel_for(batch.cols, block, [&](int64_t first, int64_t /*end*/) {
    add_gram(batch.with_cols({first, block}), {&sums[first * block], block, block});
  });
}

void BlockGram::merge(const BlockGram& other) {
  sums.resize(std::max(sums.size(), other.sums.size()));
  for (size_t i = 0; i < other.sums.size(); ++i) sums[i] += other.sums[i];
}

void BlockGram::divide_columns(std::span<const float> divisors) {
  for (int64_t row = 0; !sums.empty() && row < std::ssize(divisors); ++row) {
    for (int64_t i = 0; i < block; ++i) sums[(row * block) + i] /= divisors[row] * divisors[(row / block * block) + i];
  }
}

float scale_for(float peak, float top) {
  // Engines take a scale's reciprocal and multiply it by block scales, and neither may leave F32's normal range.
  constexpr float kSmallestScale = 0x1p-100F;
  return peak > 0 ? std::max(peak / top, kSmallestScale) : 1;
}

}  // namespace tare
