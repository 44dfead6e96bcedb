// Upgrades a model's opset, as QuantizeLinear needs for per-axis scales and for 16 bits.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

inline constexpr int64_t kPerAxisOpset = 13;
inline constexpr int64_t kSixteenBitOpset = 21;

// Upgrades from opset 7 or later to one of those two. Every node and tensor keeps its name. libonnx's converter is not
// used, since it changes what Resize, Upsample, Hardmax and GroupNormalization compute, and refuses operators that only
// ONNX Runtime defines. An operator with no later form stays as it is, so run the result before trusting it.
void upgrade_opset(OnnxModel& model, int64_t opset);

}  // namespace tare
