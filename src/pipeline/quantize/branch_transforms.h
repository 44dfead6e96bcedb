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

// Rotation needs no statistics, so it comes before the branch is run.
void rotate_branch(const Plan& plan, const Inventory& parts, RearrangedWeights& weights);

// Centers, reorders and then smooths a branch that has been run. The result is a view of `weights`.
SmoothedWeights transform_branch(const Plan& plan, const Inventory& parts, Observations& observations,
                                 RearrangedWeights& weights);

}  // namespace tare
