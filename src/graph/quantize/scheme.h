// What `quantize` makes of each layer of a graph that has no config.
#pragma once

#include "graph/onnx/linear.h"
#include "graph/quantize/precision.h"

namespace tare {

struct GraphScheme {
  std::optional<Format> blocks;  // MatMulNBits' weights have this format. Without it, products are of 8-bit integers.
  std::vector<std::string> exclude;  // A node stays in floats if one of these globs matches its name or its op type.
};

// Returns a linear's weights, or the table in which a Gather looks up rows, such as an embedding.
std::optional<WeightedNode> weights_of(const OnnxModel& model, const Node& node);

// Throws if a glob matches no node.
void check_exclusions(const GraphScheme& scheme, const OnnxModel& model);

struct Raised {
  std::vector<size_t> layers;
  bool keeps_codes = true;  // Otherwise their weights are FP32 too.
};

class LayerForms {
 public:
  using Shapes = std::unordered_map<std::string, Shape>;

  // `shapes` are those of the tensors on a sample, or null if there is none.
  LayerForms(const Structure& structure, const GraphScheme& scheme, const Shapes* shapes);

  // The `raised` layers compute in floats. With `all_static`, the others that would be dynamic get static scales.
  Precisions precisions(const Raised& raised = {}, bool all_static = false) const;
  // Returns all the layers that raising in that way would change.
  Raised all_raised(bool keeps_codes) const;
  // Returns ever larger sets of layers that a convolutional graph can raise and still be fast.
  std::vector<Raised> cheap_raises() const;

 private:
  const Node& node_of(size_t layer) const { return *structure_.layers()[layer].nodes[0]; }
  bool is_reached(const Node& node) const { return shapes_ != nullptr && shapes_->contains(node.outputs[0]); }
  void mark_shared(const std::map<size_t, WeightedNode>& weights);
  void spare_cheap_layers(const std::map<size_t, WeightedNode>& weights);
  void join_static_layers(Precisions& precisions) const;

  const Structure& structure_;
  const Shapes* shapes_;
  Precisions forms_;
  std::map<size_t, double> shares_;  // A linear that a sample reaches has this share of all their multiplications.
  std::vector<bool> is_kept_;        // Such a layer is not quantized, whatever its neighbours are.
};

}  // namespace tare
