#include "pipeline/search/trial_weights.h"

#include <algorithm>

#include "kernels/convert.h"
#include "methods/gptq.h"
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

void TrialWeights::solve(const Site& site, HessianAccumulator hessian) {
  Solver solver(std::move(hessian), scheme_.weights, false);
  if (!solver.is_usable()) return;
  const MatrixSpec& matrix = site.linears[0];
  solved_.reshape(scheme_.weights, matrix.rows, matrix.cols);
  Buffer stored;
  Buffer wide;
  QuantizedTensor codes;
  for (const Range rows : matrix.bands()) {
    const Matrix weights = wide.device_matrix(rows.count, matrix.cols);
    widen_into(source().read_rows(matrix, rows, stored), weights);
    solver.encode(weights, rows.first, {scheme_.weights}, codes);
    solved_.copy_rows(codes, {0, rows.count}, rows.first);
  }
}

FloatRows TrialWeights::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  if (!peaks_.contains(matrix.module)) return source().read_rows(matrix, rows, buffer);
  QuantizedTensor codes;
  read_codes(matrix, rows, codes, buffer);
  return decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, buffer);
}

void TrialWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const {
  if (solved_.rows > 0) return codes.assign(solved_, rows);
  const WeightRounding rounding = round_by_max({{peaks_.at(matrix.module).weights}}, scheme_.weights)[0];
  encode(source().read_rows(matrix, rows, scratch), rounding, codes);
}

LinearScales TrialWeights::read_scales(const MatrixSpec& matrix) const {
  if (!scheme_.inputs || !scheme_.inputs->tensor_scale) return {};
  return {.input = scale_for(peaks_.at(matrix.module).inputs, scheme_.inputs->largest())};
}

}  // namespace tare
