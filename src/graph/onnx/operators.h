// What quantization needs to know of each ONNX operator.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

enum class OpKind : uint8_t {
  kOther,         // The operator stays in floats.
  kDataMovement,  // Its outputs are values of its inputs, so they can share a scale.
  kArithmetic,
  kMatrixProduct,  // It sums products, in integers if both operands are quantized.
};

OpKind kind_of(const Node& node);
// Whether the input is data, and not a size, a bound or a norm's scale.
bool is_data_input(const Node& node, size_t input);
// Whether it moves several inputs into one result.
bool gathers_inputs(const Node& node);
// Whether the node's constant data inputs are stored quantized.
bool rounds_constants(const Node& node);
// Whether the node reads only the shape of a float tensor, or turns it into something other than floats.
bool only_inspects(const Node& node);

// Returns the operators that can be quantized, and Pulsar2's names for the fused ones.
std::vector<std::string> quantizable_op_types();

}  // namespace tare
