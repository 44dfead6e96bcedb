#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// Nodes that engines run as one operator, so that nothing between them is rounded. Most layers are one node.
struct GraphLayer {
  std::vector<const Node*> nodes;  // In order.
  std::vector<std::string> names;  // Its op types: FullyConnected, Gelu, Silu or a norm's, and its nodes'.
};

// A model's links and layers. It holds while no node is added or removed.
class Structure {
 public:
  // Without `fuses`, each node of the source is a layer.
  Structure(const OnnxModel& source, bool fuses);

  const std::vector<GraphLayer>& layers() const { return layers_; }
  size_t layer_of(const Node& node) const { return layer_of_.at(&node); }
  // Whether the tensor stays within its layer.
  bool is_inner(const std::string& tensor) const { return inner_.contains(tensor); }
  // The Add of a MatMul's bias, or null.
  const Node* bias_adder(const Node& node) const;

  const OnnxModel& model;
  const Links links;
  const bool fused;

 private:
  GraphLayer match(const Node& node) const;
  GraphLayer match_norm(const Node& mean) const;
  GraphLayer match_rms_norm(const Node& square) const;
  GraphLayer with_gains(GraphLayer layer) const;
  GraphLayer match_gelu(const Node& first) const;
  const Node* next(const Node* node, std::string_view op) const;
  const Node* next_with_constant(const Node* node, std::string_view op) const;

  std::vector<GraphLayer> layers_;
  std::unordered_map<const Node*, size_t> layer_of_;
  std::unordered_set<std::string> inner_;
};

// Of a node with two inputs, the one that is a float constant, if just one is.
std::optional<size_t> constant_side(const OnnxModel& model, const Node& node);

}  // namespace tare
