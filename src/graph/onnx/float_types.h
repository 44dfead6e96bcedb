// tare quantizes FP32 tensors, so a model whose weights are FP16, BF16 or FP64 is first converted to compute in FP32.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Converts every tensor of a weight's type to FP32, and returns those types. The model's inputs and outputs keep their
// types, through a Cast. A model with only FP32 weights is left as it is.
std::vector<ElementType> compute_in_f32(OnnxModel& model);

}  // namespace tare
