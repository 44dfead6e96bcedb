#include "graph/onnx/simplify.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/onnx/linear.h"
#include "graph/onnx/random_operators.h"

namespace tare {
namespace {

bool is_foldable(const Node& node) {
  return node.domain.empty() && node.bodies.empty() && !is_random(node) && !node.op.ends_with("uantizeLinear");
}

// This turns a Dropout that never trains into the form that is treated as an Identity.
void drop_training_mode(const OnnxModel& model, Node& node) {
  const Tensor* mode = node.is("Dropout") ? model.constant(node.input(2)) : nullptr;
  if (mode != nullptr && mode->size() == 1 && *mode->data == std::byte{0}) node.inputs.resize(2);
}

bool fold(OnnxModel& model, const Node& node, NodeRunner& runner) {
  std::vector<Tensor> values;
  int64_t size = 0;
  for (const std::string& name : node.inputs) {
    if (!name.empty() && model.constant(name) == nullptr) return false;
    size += values.emplace_back(name.empty() ? Tensor() : *model.constant(name)).size();
  }
  if (!node.is("Identity") || values.size() != node.outputs.size()) values = runner.run(node, values);
  constexpr int64_t kMostGrowth = 1 << 20;  // This counts values. A broadcast constant is better made at run time.
  if (std::ranges::any_of(values, [&](const Tensor& own) { return own.foreign || own.size() > size + kMostGrowth; })) {
    return false;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!node.outputs[i].empty()) model.constants[node.outputs[i]] = model.kept(values[i]);
  }
  return true;
}

bool fold_batch_norm(OnnxModel& model, Node& maker, const Node& norm, Namer& namer) {
  const std::optional<WeightedNode> linear = as_weighted(model, maker);
  if (!linear || !linear->takes_bias() || !linear->has_plain_outputs()) return false;
  if (norm.inputs.size() != 5 || norm.outputs.size() != 1 || norm.get<int64_t>("training_mode", 0) != 0) return false;
  std::vector<std::span<const float>> parts;  // They are the scale, the bias, the mean and the variance.
  for (const std::string& name : norm.inputs | std::views::drop(1)) {
    const Tensor* part = model.float_constant(name);
    if (part == nullptr || part->size() != linear->outputs) return false;
    parts.emplace_back(part->values());
  }
  const Tensor* old_bias = model.float_constant(maker.input(2));
  if (!maker.input(2).empty() && (old_bias == nullptr || old_bias->size() != linear->outputs)) return false;
  std::vector<float> factors;
  std::vector<float> bias;
  for (int64_t i = 0; i < linear->outputs; ++i) {
    factors.push_back(parts[0][i] / std::sqrt(parts[3][i] + norm.get("epsilon", 1e-5F)));
    bias.push_back((((old_bias != nullptr ? old_bias->values()[i] : 0) - parts[2][i]) * factors[i]) + parts[1][i]);
  }
  maker.inputs.resize(3);
  maker.inputs[2] = namer.add(model, norm.inputs[2] + "_folded", Tensor::floats({linear->outputs}, bias));
  maker.inputs[1] = namer.add(model, maker.inputs[1] + "_folded", linear->with_outputs_scaled(factors));
  maker.outputs = norm.outputs;
  return true;
}

}  // namespace

void fold_constants(OnnxModel& model, NodeRunner& runner, bool only_identities) {
  for_each_graph(model.graph, [&](Graph& graph) {
    std::unordered_set<std::string> outputs;
    for (const Port& port : graph.outputs) outputs.insert(port.name);
    std::vector<Node> kept;
    for (Node& node : graph.nodes) {
      drop_training_mode(model, node);
      const bool wanted =
          (only_identities ? node.is_any({"Identity", "Cast"}) : is_foldable(node)) &&
          std::ranges::none_of(node.outputs, [&](const std::string& own) { return outputs.contains(own); });
      if (!wanted || !fold(model, node, runner)) kept.push_back(std::move(node));
    }
    graph.nodes = std::move(kept);
  });
}

void fold_batch_norms(OnnxModel& model) {
  const Links links(model.graph);
  Namer namer(model);
  std::unordered_set<std::string> folded;
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      const Node* norm = links.only_reader(node.outputs[0]);
      if (norm == nullptr || !norm->is("BatchNormalization") || &links.home(*norm) != &graph) continue;
      if (fold_batch_norm(model, node, *norm, namer)) folded.insert(norm->name);
    }
  });
  for_each_graph(model.graph, [&](Graph& graph) {
    std::erase_if(graph.nodes, [&](const Node& node) { return folded.contains(node.name); });
  });
}

void add_biases(OnnxModel& model) {
  Namer namer(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      const std::optional<WeightedNode> linear = as_weighted(model, node);
      if (!linear || !linear->takes_bias() || !linear->has_rows() || !node.input(2).empty()) continue;
      node.inputs.resize(3);
      node.inputs[2] =
          namer.add(model, node.name + "_bias", Tensor::floats({linear->outputs}, std::vector<float>(linear->outputs)));
    }
  });
}

void prune(OnnxModel& model) {
  std::unordered_set<std::string> needed;
  const std::function<void(Graph&)> sweep = [&](Graph& graph) {
    for (const Port& port : graph.outputs) needed.insert(port.name);
    const auto is_dead = [&](const Node& node) {
      return std::ranges::none_of(node.outputs, [&](const std::string& own) { return needed.contains(own); });
    };
    for (Node& node : graph.nodes | std::views::reverse) {
      if (is_dead(node)) continue;
      needed.insert(node.inputs.begin(), node.inputs.end());
      needed.erase("");
      for (Graph& body : node.bodies) sweep(body);
    }
    std::erase_if(graph.nodes, is_dead);
  };
  sweep(model.graph);
  std::erase_if(model.constants, [&](const auto& entry) { return !needed.contains(entry.first); });
}

}  // namespace tare
