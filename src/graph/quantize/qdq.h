#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

// The model with its QuantizeLinear and DequantizeLinear nodes. Nodes keep their names, and so do tensors, before they
// are rounded; a rounded output `y` is first `y_float`.
OnnxModel with_qdq(const OnnxModel& model, const GraphRounding& rounding);

// A scalar or a list, of any integer type.
Tensor integers(ElementType type, Shape shape, int64_t value);

}  // namespace tare
