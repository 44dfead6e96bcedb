#include "formats/weight_view.h"

#include <algorithm>
#include <utility>

namespace tare {

const TensorInfo* WeightView::find(const std::string& name) const {
  const auto changed = vectors_.find(name);
  return changed != vectors_.end() ? &changed->second.info : source_.find(name);
}

void WeightView::read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const {
  const auto changed = vectors_.find(name);
  if (changed == vectors_.end()) {
    source_.read_bytes(name, offset, bytes);
  } else {
    std::ranges::copy(std::as_bytes(std::span(changed->second.values)).subspan(offset, bytes.size()), bytes.begin());
  }
}

void WeightView::change_vector(const std::string& name, std::vector<float> values) {
  TensorInfo info = *source_.find(name);
  info.dtype = DType::kF32;
  vectors_[name] = {std::move(info), std::move(values)};
}

}  // namespace tare
