// Random operators, made to draw the same numbers in every form of a model, so that the forms can be compared.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Whether the node or one in its bodies draws random numbers.
bool is_random(const Node& node);

// Gives those a seed that follows from `seed` and from their names. Nodes that had one seed get one seed again.
void set_seeds(Node& node, int64_t seed);

// The generators of one run of a model. They give what a new ONNX Runtime session of it would after set_seeds(): in
// the next turn of a Loop, a node goes on with its sequence.
class Draws {
 public:
  Draws(const OnnxModel& model, int64_t seed) : model_(model), seed_(seed) {}

  std::vector<Tensor> run(const Node& node, const std::vector<Tensor>& inputs);

 private:
  const OnnxModel& model_;
  int64_t seed_;
  std::unordered_map<const Node*, NodeRunner> runners_;
};

}  // namespace tare
