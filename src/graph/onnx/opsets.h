// Raises a model's opset, which QuantizeLinear needs for per-axis scales and for 16 bits.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

inline constexpr int64_t kPerAxisOpset = 13;
inline constexpr int64_t kSixteenBitOpset = 21;

// From opset 7 or later to one of those two. Every node and tensor keeps its name. libonnx's converter will not do: it
// changes what Resize, Upsample, Hardmax and GroupNormalization compute, and refuses what only ONNX Runtime defines.
// An operator with no later form stays as it is, so the result needs to be run before it is trusted.
void raise_opset(OnnxModel& model, int64_t opset);

}  // namespace tare
