// Groups nodes into the fused operators that engines run, such as MatMul with its bias, GELU and LayerNorm.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// Nodes that engines fuse into one operator, so that nothing between them is quantized. Most layers are one node.
struct GraphLayer {
  std::vector<const Node*> nodes;  // They are in the order in which they run.
  std::vector<std::string> names;  // A rule selects it by these: the fused operator's name, then its nodes' op types.
};

// A model's links and layers. Adding or removing a node invalidates it.
class Structure {
 public:
  // Without `fuses`, each node of the source is a layer.
  Structure(const OnnxModel& source, bool fuses);

  const std::vector<GraphLayer>& layers() const { return layers_; }
  size_t layer_of(const Node& node) const { return layer_of_.at(&node); }
  // Whether the tensor stays within its layer.
  bool is_inner(const std::string& tensor) const { return inner_.contains(tensor); }
  // Returns the Add that adds a MatMul's bias, or null.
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

// Returns which of a node's two inputs is a float constant, if exactly one is.
std::optional<size_t> constant_side(const OnnxModel& model, const Node& node);

}  // namespace tare
