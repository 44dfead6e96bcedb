#include "pipeline/quantize/importance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/lists.h"
#include "kernels/convert.h"
#include "model/weights.h"

namespace tare {
namespace {

float mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
}

// The last norm's gain and bias give the head's inputs their sizes. Those of the layers' norms tell less, since they
// also make up for large channels in the stream.
std::vector<float> squares_after_norm(const Model& model, const WeightSource& weights) {
  const Norm& norm = model.final_norm;
  if (!norm || !norm.gain || model.embedding_width != model.width) return {};
  const Scope scope = Scope{model.prefix} / norm.module;
  std::vector<float> squares = read_vector(weights, scope.name("weight"));
  const std::vector<float> bias =
      norm.bias ? read_vector(weights, scope.name("bias")) : std::vector<float>(squares.size());
  for (size_t i = 0; i < squares.size(); ++i)
    squares[i] = std::pow(squares[i] + norm.gain_offset, 2.0F) + (bias[i] * bias[i]);
  return squares;
}

// Training leaves small weights on large inputs, most of all in V and in an MLP's up, which are a site's last rows.
std::vector<float> inverse_column_squares(const MatrixSpec& matrix, const WeightSource& weights) {
  constexpr int64_t kRows = 256;
  constexpr float kLeastShare = 0.01F;  // A column of zeros says that its input is unused, and not that it is large.
  const Range band = matrix.bands().back();
  const int64_t count = std::min(kRows, band.count);
  Buffer stored;
  const FloatRows rows = weights.read_rows(matrix, matrix.transposed ? band : Range{band.end() - count, count}, stored);
  std::vector<float> squares(matrix.cols);
  std::vector<float> values(matrix.cols);
  for (int64_t row = rows.rows - count; row < rows.rows; ++row) {
    widen_into(rows.with_rows({row, 1}), {values.data(), 1, matrix.cols});
    std::ranges::transform(squares, values, squares.begin(),
                           [](float sum, float value) { return sum + (value * value); });
  }
  const float mean = mean_of(squares);
  return mapped(squares, [&](float square) { return square > 0 ? 1 / std::max(square / mean, kLeastShare) : 0; });
}

}  // namespace

std::vector<float> guess_importance(const Site& site, const Model& model, const WeightSource& weights) {
  // A table's columns are no inputs, and each expert of a stack has its own.
  if (site.role == Role::kEmbedding || site.linears.back().stacked > 0) return {};
  const std::vector<float> squares = site.role == Role::kHead ? squares_after_norm(model, weights)
                                                              : inverse_column_squares(site.linears.back(), weights);
  const float mean = mean_of(squares);
  if (!std::isnormal(mean)) return {};
  // A part of the guess is that all inputs are alike.
  constexpr float kAlike = 0.3F;
  return mapped(squares, [&](float square) { return std::sqrt(kAlike + (square / mean)); });
}

}  // namespace tare
