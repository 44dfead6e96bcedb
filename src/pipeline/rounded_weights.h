#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "formats/layer_result.h"
#include "plan/plan.h"

namespace tare {

// A source in which the linears and caches of one branch become quantized as their results arrive. Routed experts stay
// floats, since a layer's would not fit in memory.
class RoundedWeights final : public WeightSource {
 public:
  RoundedWeights(const Plan& plan, const WeightSource& source) : plan_(plan), source_(source) {}

  void start(const Inventory& branch);
  void take(const LayerResult& result);

  const std::vector<TensorInfo>& tensors() const override { return source_.tensors(); }
  const TensorInfo* find(const std::string& name) const override { return source_.find(name); }
  const Path& folder() const override { return source_.folder(); }
  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    source_.read_bytes(name, offset, bytes);
  }
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override {
    return source_.read_rows(matrix, rows, buffer);
  }

  const Scheme* scheme_of(const MatrixSpec& matrix) const override;
  // Of a whole band.
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes) const override;
  LinearScales read_scales(const MatrixSpec& matrix) const override { return linears_.at(matrix.module).scales; }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override;

 private:
  struct Rounded {
    std::map<int64_t, QuantizedTensor> bands;  // By first row.
    LinearScales scales;
  };

  const Plan& plan_;
  const WeightSource& source_;
  std::unordered_map<std::string, Rounded> linears_;
  std::unordered_map<std::string, CacheRounding> caches_;
};

}  // namespace tare
