// Seeds ONNX's random operators, so that the float and the quantized model draw the same numbers and can be compared.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Whether the node or one in its bodies draws random numbers.
bool is_random(const Node& node);

// Gives each random node a seed made from `seed` and its name. Nodes that shared a seed still share one.
void set_seeds(Node& node, int64_t seed);

// The random generators of one run of a model. They give what a new ONNX Runtime session would after set_seeds(): in
// the next iteration of a Loop, a node continues its sequence.
class RandomState {
 public:
  RandomState(const OnnxModel& model, int64_t seed) : model_(model), seed_(seed) {}

  std::vector<Tensor> run(const Node& node, const std::vector<Tensor>& inputs);

 private:
  const OnnxModel& model_;
  int64_t seed_;
  std::unordered_map<const Node*, NodeRunner> runners_;
};

}  // namespace tare
