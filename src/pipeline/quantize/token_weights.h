// How much each calibration token counts in a site's Hessian.
#pragma once

#include <span>
#include <vector>

#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"
#include "plan/plan.h"

namespace tare {

// Whether the site's tokens count by inverse_sizes.
bool weighs_tokens(const Plan& plan, const Site& site);
// The next norm divides each token by its size, and its error with it. `stream` is the source's, after the branch.
std::vector<float> inverse_sizes(ConstMatrix stream);
// An expert's tokens count by their routing weights, and by inverse_sizes too unless `after` is null.
std::vector<float> expert_token_weights(const Step& step, std::span<const Choice> choices,
                                        const ActivationStore* after);
// `weights` may be empty.
void weigh_rows(std::span<const float> weights, Matrix rows);

}  // namespace tare
