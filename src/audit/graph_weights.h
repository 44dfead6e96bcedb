// Finds and decodes the quantized weights of anyone's ONNX model.
#pragma once

#include "graph/onnx/linear.h"
#include "graph/onnx/runtime.h"

namespace tare {

// A linear with quantized weights, in any form: QDQ, a QLinear or Integer operator, or MatMulNBits.
struct QuantizedLinear {
  Node plain;  // This is the float operator that it stands for, under its own name.
  size_t weight_input = 1;
  std::string codes_name;
  Tensor weights;  // They are decoded, and so are in F32.
  Tensor scales;
  Tensor codes;  // These are given only if a kernel may multiply them by 8-bit inputs.

  // Sees a tensor of the weights' shape as the linear's matrix. It is empty if they fit no such operator.
  std::optional<WeightedNode> view(const Tensor& values) const;
};

class GraphWeights {
 public:
  explicit GraphWeights(const OnnxModel& source) : model(source), links(source.graph), runner_(source) {}

  // Returns a tensor's value if a few nodes make it from constants. It throws if ONNX Runtime cannot run those.
  std::optional<Tensor> value_of(const std::string& name, int depth = 0);
  // Returns the DequantizeLinear that makes the tensor, or null.
  const Node* decoder_of(const std::string& name) const;
  std::optional<QuantizedLinear> linear_of(const Node& node);

  const OnnxModel& model;
  const Links links;

 private:
  std::optional<QuantizedLinear> in_floats(const Node& node);
  std::optional<QuantizedLinear> in_integers(const Node& node, size_t codes, const std::string& scales, size_t zero);
  std::optional<QuantizedLinear> in_blocks(const Node& node) const;
  std::string scales_after(const Node& node) const;

  NodeRunner runner_;
};

}  // namespace tare
