// Brings linears into the forms for which ONNX Runtime has integer kernels.
#include "graph/onnx/simplify.h"

#include <algorithm>
#include <array>

#include "graph/onnx/layers.h"
#include "graph/onnx/linear.h"

namespace tare {
namespace {

// Whether a constant that is broadcast against the convolution's output has one value for each channel.
bool is_per_channel(const Tensor& constant, const WeightedNode& linear) {
  const int64_t axis = constant.rank() - linear.output_axis();
  return constant.size() == linear.outputs && axis >= 0 && constant.rank() <= linear.weights.rank() &&
         constant.shape[axis] == linear.outputs;
}

bool fold_channel_op(OnnxModel& model, Node& convolution, const Node& op, Namer& namer) {
  const std::optional<WeightedNode> linear = as_weighted(model, convolution);
  const std::optional<size_t> side = constant_side(model, op);
  const Tensor* old_bias = model.float_constant(convolution.input(2));
  if (!linear || !side || old_bias == nullptr || old_bias->size() != linear->outputs) return false;
  const Tensor& constant = *model.constant(op.inputs[*side]);
  if (!op.is_any({"Mul", "Add"}) || !is_per_channel(constant, *linear)) return false;
  const Tensor bias = old_bias->clone();
  std::ranges::transform(bias.values(), constant.values(), bias.values().begin(),
                         [&](float own, float other) { return op.is("Mul") ? own * other : own + other; });
  std::vector<std::string>& inputs = convolution.inputs;
  if (op.is("Mul")) inputs[1] = namer.add(model, inputs[1], linear->with_outputs_scaled(constant.values()));
  inputs[2] = namer.add(model, inputs[2], bias);
  convolution.outputs = op.outputs;
  return true;
}

// Takes the activation's attributes from the node. FusedConv has its parameters in a list, and FusedGemm by name.
Node take_activation(OnnxModel& model, Node& fused, Namer& namer) {
  Node activation{fused.get<std::string>("activation", "Identity"), {""}, fused.outputs};
  activation.name = namer.fresh(fused.name + "_" + activation.op);
  const auto list = fused.get<std::vector<float>>("activation_params", {});
  for (size_t i = 0; i < list.size(); ++i) {
    if (activation.is("Clip")) {
      activation.inputs.push_back(namer.add(model, activation.name + "_bound", Tensor::floats({}, {list[i]})));
    } else {
      activation.attributes[i == 0 ? "alpha" : "beta"] = list[i];
    }
  }
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto own = fused.attributes.extract("activation_" + name)) activation.attributes[name] = own.mapped();
  }
  std::erase_if(fused.attributes, [](const auto& own) { return own.first.starts_with("activation"); });
  return activation;
}

}  // namespace

void fold_channel_factors(OnnxModel& model) {
  const Links links(model.graph);
  Namer namer(model);
  std::unordered_set<std::string> folded;
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      while (const Node* op = node.is("Conv") ? links.only_reader(node.outputs[0]) : nullptr) {
        if (&links.home(*op) != &graph || !fold_channel_op(model, node, *op, namer)) break;
        folded.insert(op->name);
      }
    }
  });
  for_each_graph(model.graph, [&](Graph& graph) {
    std::erase_if(graph.nodes, [&](const Node& node) { return folded.contains(node.name); });
  });
}

void split_fused(OnnxModel& model) {
  Namer namer(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      // A fourth input is a residual, which only the optimizer for CUDA fuses. Some activations have left the standard.
      const bool splits =
          (node.op == "FusedConv" || node.op == "FusedGemm") && node.inputs.size() <= 3 &&
          !contains(std::array{"ScaledTanh", "ParametricSoftplus"}, node.get<std::string>("activation", ""));
      if (!splits) {
        nodes.push_back(std::move(node));
        continue;
      }
      Node activation = take_activation(model, node, namer);
      activation.inputs[0] = namer.fresh(node.outputs[0] + "_linear");
      nodes.push_back(
          {node.op == "FusedConv" ? "Conv" : "Gemm", node.inputs, {activation.inputs[0]}, node.attributes, node.name});
      nodes.push_back(std::move(activation));
    }
    graph.nodes = std::move(nodes);
  });
}

void split_gemms(OnnxModel& model) {
  Namer namer(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      const std::optional<WeightedNode> linear = node.is("Gemm") ? as_weighted(model, node) : std::nullopt;
      if (!linear || !linear->has_plain_outputs() || linear->input_axis() != 1) {
        nodes.push_back(std::move(node));
        continue;
      }
      const std::string weights =
          linear->axis == 1 ? node.inputs[1] : namer.add(model, node.inputs[1], channels_last(linear->weights, 2));
      const bool has_bias = !node.input(2).empty();
      const std::string product = has_bias ? namer.fresh(node.outputs[0] + "_product") : node.outputs[0];
      nodes.push_back({"MatMul", {node.inputs[0], weights}, {product}, {}, node.name});
      if (has_bias)
        nodes.push_back({"Add", {product, node.inputs[2]}, node.outputs, {}, namer.fresh(node.name + "_Add")});
    }
    graph.nodes = std::move(nodes);
  });
}

}  // namespace tare
