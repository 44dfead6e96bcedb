#include "kernels/rope_table.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/convert.h"

namespace tare {

void RopeTable::cover(const std::vector<float>& frequencies, double amplitude, int64_t length, int64_t reach) {
  if (frequencies == frequencies_ && amplitude == amplitude_ && length <= length_) return;
  frequencies_ = frequencies;
  amplitude_ = amplitude;
  length_ = std::max(length, std::min(2 * length, reach));
  const int64_t pairs = std::ssize(frequencies);
  Buffer staging;
  const Matrix table = (current_device() != nullptr ? staging : memory_).matrix(2 * length_, pairs);
  parallel_for(length_, 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin * pairs; i < end * pairs; ++i) {
      const int64_t position = i / pairs;
      const float angle = static_cast<float>(position) * frequencies[i % pairs];  // Models are trained with F32 angles.
      table.data[i] = static_cast<float>(std::cos(angle) * amplitude);
      table.row(length_)[i] = static_cast<float>(std::sin(angle) * amplitude);
    }
  });
  table_ = to_device(table, memory_);
}

}  // namespace tare
