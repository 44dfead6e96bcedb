// Applies the transforms that a plan asks for to one branch. Each transform itself is a file in transforms/.
#pragma once

#include <string>
#include <unordered_set>

#include "pipeline/quantize/observations.h"
#include "transforms/rearranged_weights.h"
#include "transforms/smoothing.h"

namespace tare {

// Returns the tensors that any transform may change, whether they are quantized or not.
std::unordered_set<std::string> transformed_tensors(const Plan& plan, const Inventory& inventory);

// Without `observations` it applies the transforms that need none, before the branch is run. With them, the others.
void rearrange_branch(const Plan& plan, const Inventory& parts, Observations* observations, RearrangedWeights& weights);

// This comes last. The result is a view of `source`.
SmoothedWeights smooth_branch(const Plan& plan, const Inventory& parts, Observations& observations,
                              const WeightSource& source);

}  // namespace tare
