// tare rounds FP32 tensors, so a model whose weights are FP16, BF16 or FP64 is first made to compute in FP32.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Every tensor of a type that weights have becomes FP32, but for the model's inputs and outputs, which get a Cast.
// Gives those types. A model with none is left as it is.
std::vector<ElementType> compute_in_f32(OnnxModel& model);

}  // namespace tare
