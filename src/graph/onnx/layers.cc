#include "graph/onnx/layers.h"

#include <algorithm>

#include "graph/onnx/linear.h"

namespace tare {
namespace {

const std::string& other_input(const Node& node, const std::string& input) {
  return node.input(node.input(0) == input ? 1 : 0);
}

}  // namespace

std::optional<size_t> constant_side(const OnnxModel& model, const Node& node) {
  const bool first = model.float_constant(node.input(0)) != nullptr;
  if (node.inputs.size() != 2 || first == (model.float_constant(node.input(1)) != nullptr)) return std::nullopt;
  return first ? 0 : 1;
}

// These two return null for a null node, so that a pattern can be matched as a chain of calls.
const Node* Structure::next(const Node* node, std::string_view op) const {
  const Node* reader = node != nullptr ? links.only_reader(node->outputs[0]) : nullptr;
  const bool fits = reader != nullptr && reader->is(op) && reader->smoothing_role == SmoothingRole::kNone;
  return fits && &links.home(*reader) == &links.home(*node) ? reader : nullptr;
}

const Node* Structure::next_with_constant(const Node* node, std::string_view op) const {
  const Node* reader = next(node, op);
  return reader != nullptr && constant_side(model, *reader) ? reader : nullptr;
}

const Node* Structure::bias_adder(const Node& node) const {
  const std::optional<WeightedNode> linear = node.is("MatMul") && fused ? as_weighted(model, node) : std::nullopt;
  const Node* add = linear && linear->weight_input == 1 ? next_with_constant(&node, "Add") : nullptr;
  if (add == nullptr) return nullptr;
  const Tensor& bias = *model.constant(other_input(*add, node.outputs[0]));
  return bias.size() == linear->outputs && bias.rank() > 0 && bias.shape.back() == bias.size() ? add : nullptr;
}

// Matches LayerNorm: (x - mean) / sqrt(variance + epsilon).
GraphLayer Structure::match_norm(const Node& mean) const {
  const Node* centre = next(&mean, "Sub");
  if (centre == nullptr || centre->input(0) != mean.input(0) || links.uses(centre->outputs[0]).size() != 2) return {};
  const Node* square = links.uses(centre->outputs[0])[0].node;
  const Node* variance = square->is("Pow") ? next(square, "ReduceMean") : nullptr;
  const Node* padded = next_with_constant(variance, "Add");
  const Node* root = next(padded, "Sqrt");
  const Node* divide = next(root, "Div");
  if (divide == nullptr || divide->input(0) != centre->outputs[0]) return {};
  return with_gains({{&mean, centre, square, variance, padded, root, divide}, {"LayerNormalization"}});
}

// Matches RMSNorm: x / sqrt(mean(x^2) + epsilon), or x times the reciprocal.
GraphLayer Structure::match_rms_norm(const Node& square) const {
  const Node* mean = next(&square, "ReduceMean");
  const Node* padded = next_with_constant(mean, "Add");
  const Node* root = next(padded, "Sqrt");
  const Node* divide = next(root, "Div");
  GraphLayer layer{{&square, mean, padded, root, divide != nullptr ? divide : next(root, "Reciprocal")},
                   {"RMSNormalization"}};
  if (divide == nullptr || model.constant(divide->input(0)) != nullptr)
    layer.nodes.push_back(next(layer.nodes.back(), "Mul"));
  const Node* last = layer.nodes.back();
  return last != nullptr && contains(last->inputs, square.input(0)) ? with_gains(layer) : GraphLayer();
}

GraphLayer Structure::with_gains(GraphLayer layer) const {
  for (const char* op : {"Mul", "Add"}) {
    if (const Node* more = next_with_constant(layer.nodes.back(), op)) layer.nodes.push_back(more);
  }
  return layer;
}

// Matches GELU: x (1 + erf(x / sqrt 2)) / 2. The halving may come last, or on either factor.
GraphLayer Structure::match_gelu(const Node& first) const {
  const std::optional<size_t> side = constant_side(model, first);
  const Node* erf = side ? next(&first, "Erf") : nullptr;
  const Node* plus = next_with_constant(erf, "Add");
  if (plus == nullptr) return {};
  GraphLayer layer{{&first, erf, plus}, {"Gelu"}};
  if (const Node* half = next_with_constant(plus, "Mul")) layer.nodes.push_back(half);
  const Node* product = next(layer.nodes.back(), "Mul");
  if (product == nullptr) return {};
  const std::string& input = first.input(1 - *side);
  const std::string& factor = other_input(*product, layer.nodes.back()->outputs[0]);
  if (factor != input) {
    const Node* half = links.producer(factor);
    if (half == nullptr || !half->is("Mul") || next(half, "Mul") != product || !constant_side(model, *half)) return {};
    layer.nodes.push_back(half);
  }
  layer.nodes.push_back(product);
  const Node* half = layer.nodes.size() == 4 ? next_with_constant(product, "Mul") : nullptr;
  if (half != nullptr) layer.nodes.push_back(half);
  return layer;
}

GraphLayer Structure::match(const Node& node) const {
  if (const Node* add = bias_adder(node)) return {{&node, add}, {"FullyConnected", "MatMul"}};
  if (node.is("Gemm") && as_weighted(model, node)) return {{&node}, {"FullyConnected"}};
  if (node.is("Pow")) return match_rms_norm(node);
  if (node.is("ReduceMean")) return match_norm(node);
  if (node.is("Div") || node.is("Mul")) return match_gelu(node);
  const Node* gate = node.is("Sigmoid") ? next(&node, "Mul") : nullptr;
  if (gate == nullptr || other_input(*gate, node.outputs[0]) != node.input(0)) return {};
  return {{&node, gate}, {"Silu", "Swish"}};
}

Structure::Structure(const OnnxModel& source, bool fuses) : model(source), links(source.graph), fused(fuses) {
  std::unordered_map<const Node*, GraphLayer> by_last;
  std::unordered_set<const Node*> taken;
  for (const Node* node : links.nodes()) {
    GraphLayer layer = fuses ? match(*node) : GraphLayer();
    if (layer.nodes.empty() || std::ranges::any_of(layer.nodes, [&](const Node* own) { return taken.contains(own); }))
      continue;
    taken.insert(layer.nodes.begin(), layer.nodes.end());
    const Node* last = layer.nodes.back();
    by_last[last] = std::move(layer);
  }
  for (const Node* node : links.nodes()) {
    if (node->smoothing_role == SmoothingRole::kDivides) {
      const size_t index = layer_of_[node] = layer_of(*links.producer(node->inputs[0]));
      layers_[index].nodes.push_back(node);
      inner_.insert(node->inputs[0]);
      continue;
    }
    if (taken.contains(node) && !by_last.contains(node)) continue;
    GraphLayer& layer = layers_.emplace_back(taken.contains(node) ? by_last[node] : GraphLayer{{node}});
    // A layer_configs rule for Add must not select the linears whose bias is an Add.
    const bool is_linear = layer.names.size() > 1 && layer.names[1] == "MatMul";
    for (const Node* own : layer.nodes) {
      layer_of_[own] = layers_.size() - 1;
      if (own != node) inner_.insert(own->outputs[0]);
      if (!is_linear) layer.names.push_back(own->op);
    }
    if (node->smoothing_role == SmoothingRole::kRestores) inner_.insert(node->outputs[0]);
  }
}

}  // namespace tare
