// tare quantizes FP32 tensors, so a model whose weights are FP16, BF16 or FP64 is first converted to compute in FP32.
#include "graph/onnx/simplify.h"

#include <set>

#include "graph/onnx/operators.h"

namespace tare {
namespace {

using Types = std::set<ElementType>;
constexpr ElementType kF32 = ElementType::kF32;

// Constants that are only cast to FP32, or only meet elementwise operators, are no reason to change a model.
Types types_of_weights(const OnnxModel& model) {
  std::unordered_map<std::string, std::pair<ElementType, int64_t>> weights;  // The pairs are type and rank.
  for (const auto& [name, value] : model.constants) weights[name] = {value.type, value.rank()};
  Types types;
  for_each_node(model.graph, [&](const Node& node) {
    const OpKind kind = kind_of(node);
    for (const std::string& input : node.inputs) {
      if (!weights.contains(input)) continue;
      const auto [type, rank] = weights.at(input);
      if (node.is("Cast")) {
        weights[node.outputs[0]] = {static_cast<ElementType>(node.get<int64_t>("to", 0)), rank};
      } else if (kind == OpKind::kMatrixProduct || (rank > 1 && kind != OpKind::kArithmetic && !only_inspects(node))) {
        types.insert(type);
      }
    }
  });
  std::erase_if(types, [](ElementType type) {
    return type != ElementType::kF16 && type != ElementType::kBf16 && type != ElementType::kF64;
  });
  return types;
}

void convert_node(OnnxModel& model, Node& node, const Types& types, Namer& namer, NodeRunner& runner) {
  for (const char* name : {"to", "dtype", "output_datatype"}) {
    if (node.domain.empty() && types.contains(static_cast<ElementType>(node.get<int64_t>(name, 0))))
      node.attributes[name] = static_cast<int64_t>(kF32);
  }
  if (!node.is("ConstantOfShape")) return;
  Tensor fill = runner.run(node, {Tensor::list({1})})[0];
  if (!types.contains(fill.type)) return;
  fill.shape = {};
  node = {"Expand", {namer.add(model, node.name + "_fill", as_f32(fill)), node.input(0)}, node.outputs, {}, node.name};
}

Node cast(const std::string& from, const std::string& to, ElementType type, Namer& namer) {
  return {"Cast", {from}, {to}, {{"to", static_cast<int64_t>(type)}}, namer.fresh(to + "_Cast")};
}

void cast_ports(OnnxModel& model, const Types& types, Namer& namer) {
  Graph& graph = model.graph;
  std::unordered_map<std::string, std::string> inner;
  std::vector<Node> first;
  std::vector<Node> last;
  for (const Port& port : graph.inputs) {
    if (types.contains(port.type))
      first.push_back(cast(port.name, inner[port.name] = namer.fresh(port.name + "_f32"), kF32, namer));
  }
  for (const Port& port : graph.outputs) {
    if (!types.contains(port.type) || inner.contains(port.name)) continue;
    last.push_back(cast(inner[port.name] = namer.fresh(port.name + "_f32"), port.name, port.type, namer));
    if (auto constant = model.constants.extract(port.name)) model.constants[inner[port.name]] = constant.mapped();
  }
  rename_tensors(graph, inner);
  graph.nodes.insert(graph.nodes.begin(), first.begin(), first.end());
  append(graph.nodes, last);
}

}  // namespace

std::vector<ElementType> compute_in_f32(OnnxModel& model) {
  const Types types = types_of_weights(model);
  if (types.empty()) return {};
  for (auto& [name, value] : model.constants) {
    if (types.contains(value.type)) value = model.kept(as_f32(value));
  }
  Namer namer(model);
  NodeRunner runner(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) convert_node(model, node, types, namer, runner);
    if (&graph == &model.graph) return;
    for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
      for (Port& port : *ports) port.type = types.contains(port.type) ? kF32 : port.type;
    }
  });
  cast_ports(model, types, namer);
  return {types.begin(), types.end()};
}

}  // namespace tare
