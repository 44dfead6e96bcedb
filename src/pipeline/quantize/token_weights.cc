#include "pipeline/quantize/token_weights.h"

#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/rows.h"

namespace tare {

bool weighs_tokens(const Plan& plan, const Site& site) {
  return plan.takes(site, kTokenWeights) && site.split == Split::kInputs;
}

std::vector<float> inverse_sizes(ConstMatrix stream) {
  std::vector<float> weights(stream.rows);
  parallel_rows(stream, [&](int64_t row) {
    const double squares = row_products(stream.row(row), stream.row(row), stream.cols).first;
    weights[row] = static_cast<float>(squares > 0 ? std::sqrt(static_cast<double>(stream.cols) / squares) : 0);
  });
  return weights;
}

std::vector<float> expert_token_weights(const Step& step, std::span<const Choice> choices,
                                        const ActivationStore* after) {
  std::vector<float> weights(choices.size(), 1);
  if (after != nullptr) {
    Buffer memory;
    const Matrix stream = memory.matrix(std::ssize(choices), step.scope.width);
    after->gather([&](int64_t row) { return choices[row].token; }, stream);
    weights = inverse_sizes(stream);
  }
  for (size_t row = 0; row < choices.size() && !step.experts->weighs_input; ++row) weights[row] *= choices[row].weight;
  return weights;
}

void weigh_rows(std::span<const float> weights, Matrix rows) {
  if (weights.empty()) return;
  parallel_rows(rows, [&](int64_t row) { scale_and_shift(rows.with_rows({row, 1}), weights[row], {}); });
}

}  // namespace tare
