// Writes a quantized graph in ONNX's QDQ form.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

// Returns the model with its QuantizeLinear and DequantizeLinear nodes. Nodes and unquantized tensors keep their names.
// A quantized output `y` is computed as `y_float`.
OnnxModel with_qdq(const OnnxModel& model, const GraphRounding& rounding);

// Returns a tensor of any integer type, filled with one value.
Tensor integers(ElementType type, Shape shape, int64_t value);

}  // namespace tare
