#include "formats/weight_source.h"

#include "base/error.h"
#include "base/sizes.h"

namespace tare {

std::string MatrixSpec::name(std::string_view companion) const {
  return module + (stacked > 0 ? '_' : '.') + std::string(companion);
}

Shape MatrixSpec::stored_shape() const {
  if (stacked > 0) return transposed ? Shape{stacked, cols, expert_rows()} : Shape{stacked, expert_rows(), cols};
  return transposed ? Shape{cols, rows} : Shape{rows, cols};
}

std::vector<Range> MatrixSpec::bands() const {
  constexpr int64_t kBandValues = 4 * kMiB;
  constexpr int64_t kRowMultiple = 128;  // Products work on 64 outputs at a time, and threads take equal shares.
  if (transposed || stacked > 0) return cut(rows, expert_rows());
  const int64_t count = divide_up(rows * cols, kBandValues);
  return cut(rows, round_up(divide_up(rows, count), kRowMultiple));
}

std::vector<Range> MatrixSpec::bands_within(Range some) const {
  std::vector<Range> parts;
  for (const Range whole : bands()) {
    const int64_t first = std::max(whole.first, some.first);
    const int64_t end = std::min(whole.end(), some.end());
    if (end > first) parts.push_back({first, end - first});
  }
  return parts;
}

void refuse_non_finite(const TensorInfo& tensor) {
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = "it holds NaN or infinite values",
               .remedy = "the checkpoint is damaged: download or export it again"});
}

}  // namespace tare
