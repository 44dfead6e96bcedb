// Infers a model of an unknown family from its tensors' names and shapes. It can then be rounded, but not run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/field.h"
#include "model/inventory.h"

namespace tare {

// Finds the experts that are stored in stacks, and the form in which engines would load them.
std::vector<ExpertGroup> infer_expert_groups(std::span<const TensorInfo> tensors);

// The experts must already have that form. A linear whose name says too little is marked unclear.
Inventory infer_inventory(const Field& config, std::span<const TensorInfo> tensors);

// Says in a sentence what was inferred.
std::string describe_inference(const Inventory& inventory);

}  // namespace tare
