// Experts are saved in three forms: a tensor each; stacked as [experts, inputs, outputs]; and stacked as
// [experts, outputs, inputs]. Engines load one form per family, which is the one that its blocks declare.
#pragma once

#include <cstdint>
#include <span>

#include "io/tensor_set.h"
#include "model/inventory.h"

namespace tare {

// Makes each group's tensors read in its declared form. Returns the peak memory that reading takes, in bytes.
int64_t reshape_experts(std::span<const ExpertGroup> groups, TensorSet& tensors);

}  // namespace tare
