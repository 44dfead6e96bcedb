// The weights that the quantized stream runs on while a branch is being rounded.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "formats/layer_result.h"
#include "formats/weight_view.h"
#include "plan/plan.h"

namespace tare {

// It starts as the float weights. Each linear and cache becomes quantized when its result arrives. Several
// threads may pass on results and read them at once, for different experts.
class RoundedWeights final : public WeightView {
 public:
  RoundedWeights(const Plan& plan, const WeightSource& floats) : WeightView(floats), plan_(plan) {}

  void take(const LayerResult& result);
  // Makes the linears floats again, since a layer's experts would not fit in memory. They keep their scales.
  void drop_codes() { bands_.clear(); }

  const Scheme* scheme_of(const MatrixSpec& matrix) const override;
  // The rows must be exactly one of the matrix's bands.
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const override;
  LinearScales read_scales(const MatrixSpec& matrix) const override;
  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override;

 private:
  const Plan& plan_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::map<int64_t, QuantizedTensor>> bands_;  // The keys are module and first row.
  std::unordered_map<std::string, LinearScales> scales_;
  std::unordered_map<std::string, CacheRounding> caches_;
};

}  // namespace tare
