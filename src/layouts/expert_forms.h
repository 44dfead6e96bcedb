// Experts are saved in three forms: a tensor each; stacked as [experts, inputs, outputs]; and stacked as
// [experts, outputs, inputs]. Engines load one form per family, which is the one that its blocks declare.
#pragma once

#include <cstdint>
#include <span>

#include "io/tensor_set.h"
#include "model/inventory.h"

namespace tare {

// Makes each group read in its declared form. Returns the most memory that this takes, in bytes.
int64_t reform_experts(std::span<const ExpertGroup> groups, TensorSet& tensors);

}  // namespace tare
