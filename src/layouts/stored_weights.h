// The WeightSource of a checkpoint on disk, in any layout.
#pragma once

#include <unordered_map>
#include <utility>

#include "formats/weight_source.h"
#include "io/tensor_set.h"
#include "layouts/packed_set.h"

namespace tare {

// Says how an engine multiplies by a quantized linear, where that differs from what the checkpoint describes.
struct Execution {
  Scheme scheme;                           // Its inputs have the format that is used at run time.
  std::optional<RuntimeRounding> weights;  // The stored weights are decoded, and rounded again to this.
};

// `floats` reads every tensor, decoding the quantized weights. `packed` reads those as codes.
class StoredWeights final : public WeightSource {
 public:
  explicit StoredWeights(TensorSet floats, PackedSet packed = {})
      : floats_(std::move(floats)), packed_(std::move(packed)) {}

  const PackedSet& packed() const { return packed_; }
  bool has_data() const { return floats_.has_data(); }
  // Returns null for a matrix of floats.
  const PackedLinear* packed_linear(const MatrixSpec& matrix) const;
  void set_cache_rounding(const CacheSpec& cache, const CacheRounding& rounding) {
    caches_.insert_or_assign(cache.keys, rounding);
  }
  void clear_cache_rounding() { caches_.clear(); }
  void set_execution(const MatrixSpec& matrix, Execution how) { executions_.emplace(matrix.module, std::move(how)); }

  const std::vector<TensorInfo>& tensors() const override { return floats_.tensors(); }
  const TensorInfo* find(const std::string& name) const override { return floats_.find(name); }
  const Path& folder() const override { return floats_.folder(); }

  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    floats_.read(name, offset, bytes);
  }
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;

  const Scheme* scheme_of(const MatrixSpec& matrix) const override;
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const override;
  LinearScales read_scales(const MatrixSpec& matrix) const override { return packed_linear(matrix)->read_scales(); }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override;

 private:
  TensorSet floats_;
  PackedSet packed_;
  std::unordered_map<std::string, CacheRounding> caches_;
  std::unordered_map<std::string, Execution> executions_;
};

}  // namespace tare
