// What quantization needs to know of each ONNX operator.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

enum class OpKind : uint8_t {
  kOther,  // Stays a float.
  kMoves,  // Its results are values of its inputs, so they can share a grid.
  kComputes,
  kMultiplies,  // Sums products, on integers where both sides are rounded.
};

OpKind kind_of(const Node& node);
// Whether the input is data, and not a size, a bound or a norm's scale.
bool is_data_input(const Node& node, size_t input);
// Whether it moves several inputs into one result.
bool gathers_inputs(const Node& node);
// Whether a constant that is its data is stored on a grid.
bool rounds_constants(const Node& node);
// Whether it needs no more of a float tensor than its shape, or gives no floats for it.
bool only_inspects(const Node& node);

// The operators that can be rounded, and Pulsar2's names for fused ones.
std::vector<std::string> roundable_op_types();

}  // namespace tare
