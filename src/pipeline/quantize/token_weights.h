// How much each calibration token counts in a site's Hessian.
#pragma once

#include <vector>

#include "pipeline/run/activation_store.h"
#include "pipeline/run/steps.h"
#include "plan/plan.h"

namespace tare {

// Whether the site's tokens are weighted by inverse_rms.
bool weighs_tokens(const Plan& plan, const Site& site);
// Returns 1 / RMS of each row, since the next norm divides each token, and its error, by that RMS. `stream` is the
// source's, after the branch.
std::vector<float> inverse_rms(ConstMatrix stream);
// An expert's tokens are weighted by their routing weights, and by inverse_rms too unless `after` is null.
std::vector<float> expert_token_weights(const Step& step, const ExpertsPass::Tokens& tokens,
                                        const ActivationStore* after);

}  // namespace tare
