#include "kernels/rope_table.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/convert.h"

namespace tare {

void fill_angles(std::span<const float> frequencies, double amplitude,
                 const std::function<int64_t(int64_t pair)>& position, float* cosines, float* sines) {
  for (int64_t pair = 0; pair < std::ssize(frequencies); ++pair) {
    const float angle = static_cast<float>(position(pair)) * frequencies[pair];  // Models are trained with F32 angles.
    cosines[pair] = static_cast<float>(std::cos(angle) * amplitude);
    sines[pair] = static_cast<float>(std::sin(angle) * amplitude);
  }
}

void RopeTable::cover(const std::vector<float>& frequencies, double amplitude, int64_t length, int64_t reach) {
  if (frequencies == frequencies_ && amplitude == amplitude_ && length <= length_) return;
  frequencies_ = frequencies;
  amplitude_ = amplitude;
  length_ = std::max(length, std::min(2 * length, reach));
  const int64_t pairs = std::ssize(frequencies);
  Buffer staging;
  const Matrix table = (current_device() != nullptr ? staging : memory_).matrix(2 * length_, pairs);
  parallel_for(length_, 64, [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      fill_angles(
          frequencies, amplitude, [&](int64_t /*pair*/) { return position; }, table.row(position),
          table.row(length_ + position));
    }
  });
  table_ = to_device(table, memory_);
}

}  // namespace tare
