// The weights with which mixed precision tries a scheme on some sites.
#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "formats/weight_view.h"
#include "methods/hessian.h"
#include "pipeline/quantize/observations.h"

namespace tare {

// The given sites are rounded to nearest as they are read, unless they have been solved. All others stay floats.
class TrialWeights final : public WeightView {
 public:
  // `observations` has seen the sites' inputs.
  TrialWeights(const WeightSource& source, std::span<const Site* const> sites, const Scheme& scheme,
               Observations& observations);

  // The site must have one linear, whose codes are then held.
  void solve(const Site& site, HessianAccumulator hessian);

  // This gives an embedding's rows as they are rounded.
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;
  const Scheme* scheme_of(const MatrixSpec& matrix) const override {
    return peaks_.contains(matrix.module) ? &scheme_ : nullptr;
  }
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const override;
  LinearScales read_scales(const MatrixSpec& matrix) const override;

 private:
  struct Peaks {
    float inputs = 0;
    float weights = 0;
  };

  const Scheme& scheme_;
  std::unordered_map<std::string, Peaks> peaks_;  // The key is the module.
  QuantizedTensor solved_;
};

}  // namespace tare
