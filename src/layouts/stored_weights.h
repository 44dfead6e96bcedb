#pragma once

#include <unordered_map>
#include <utility>

#include "formats/weight_source.h"
#include "io/tensor_set.h"
#include "layouts/packed_set.h"

namespace tare {

// A checkpoint's tensors. `floats` has them all, with the quantized weights decoded.
class StoredWeights final : public WeightSource {
 public:
  explicit StoredWeights(TensorSet floats, PackedSet packed = {})
      : floats_(std::move(floats)), packed_(std::move(packed)) {}

  const PackedSet& packed() const { return packed_; }
  bool has_data() const { return floats_.has_data(); }
  // Null for floats.
  const PackedLinear* packed_linear(const MatrixSpec& matrix) const;
  void set_cache_rounding(const CacheSpec& cache, const CacheRounding& rounding) {
    caches_.emplace(cache.keys, rounding);
  }
  void clear_cache_rounding() { caches_.clear(); }

  const std::vector<TensorInfo>& tensors() const override { return floats_.tensors(); }
  const TensorInfo* find(const std::string& name) const override { return floats_.find(name); }
  const Path& folder() const override { return floats_.folder(); }

  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    floats_.read(name, offset, bytes);
  }
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;

  const Scheme* scheme_of(const MatrixSpec& matrix) const override;
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes) const override {
    packed_linear(matrix)->read_codes(rows, codes);
  }
  LinearScales read_scales(const MatrixSpec& matrix) const override { return packed_linear(matrix)->read_scales(); }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override;

 private:
  TensorSet floats_;
  PackedSet packed_;
  std::unordered_map<std::string, CacheRounding> caches_;
  mutable Buffer unturned_;
};

}  // namespace tare
