#include "pipeline/quantize/token_weights.h"

#include <cmath>

#include "base/lists.h"
#include "kernels/columns.h"

namespace tare {

bool weighs_tokens(const Plan& plan, const Site& site) {
  return plan.takes(site, kTokenWeights) && site.split == Split::kInputs;
}

std::vector<float> inverse_rms(ConstMatrix stream) {
  return mapped<float>(row_products(stream, stream), [&](const RowProducts& squares) {
    return squares.first > 0 ? std::sqrt(static_cast<double>(stream.cols) / squares.first) : 0;
  });
}

std::vector<float> expert_token_weights(const Step& step, const ExpertsPass::Tokens& tokens,
                                        const ActivationStore* after) {
  std::vector<float> weights(tokens.size(), 1);
  if (after != nullptr) {
    Buffer memory;
    const Matrix stream = memory.device_matrix(tokens.size(), step.scope.width);
    after->gather(tokens.indices, stream);
    weights = inverse_rms(stream);
  }
  for (size_t row = 0; row < weights.size() && !step.experts->weighs_input; ++row) weights[row] *= tokens.weights[row];
  return weights;
}

}  // namespace tare
