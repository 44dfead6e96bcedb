#include "pipeline/search/trial_weights.h"

#include <algorithm>

#include "kernels/convert.h"
#include "methods/scale_search.h"

namespace tare {

TrialWeights::TrialWeights(const WeightSource& source, std::span<const Site* const> sites, const Scheme& scheme,
                           Observations& observations)
    : WeightView(source), scheme_(scheme) {
  Buffer band;
  for (const Site* site : sites) {
    for (const MatrixSpec& linear : site->linears) {
      Peaks& peaks = peaks_[linear.module];
      peaks.inputs = observations.input(*site).top({}, linear.module);
      if (!scheme.weights.tensor_scale) continue;
      for (const Range rows : linear.bands())
        peaks.weights = std::max(peaks.weights, amax(source.read_rows(linear, rows, band)));
    }
  }
}

void TrialWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const {
  const WeightRounding rounding = round_by_max({{peaks_.at(matrix.module).weights}}, scheme_.weights)[0];
  encode(read_rows(matrix, rows, scratch), rounding, codes);
}

LinearScales TrialWeights::read_scales(const MatrixSpec& matrix) const {
  if (!scheme_.inputs || !scheme_.inputs->tensor_scale) return {};
  return {.input = scale_for(peaks_.at(matrix.module).inputs, scheme_.inputs->largest())};
}

}  // namespace tare
