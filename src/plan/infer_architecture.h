// The structure of a model of no known family, from its tensors' names and shapes. It can be rounded, but not run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/field.h"
#include "model/inventory.h"

namespace tare {

// The experts that are stored in stacks, with the form in which engines would load them.
std::vector<ExpertGroup> infer_expert_groups(std::span<const TensorInfo> tensors);

// Once those are in that form. A linear whose name says too little is marked unclear.
Inventory infer_inventory(const Field& config, std::span<const TensorInfo> tensors);

// What was inferred, in a sentence.
std::string describe_inference(const Inventory& inventory);

}  // namespace tare
