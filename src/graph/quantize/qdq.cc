// Writes a quantized graph in ONNX's QDQ form.
#include "graph/quantize/rounding.h"

#include <algorithm>

#include "graph/onnx/opsets.h"
#include "graph/onnx/simplify.h"
#include "graph/quantize/kernel_nodes.h"

namespace tare {
namespace {

class Writer {
 public:
  Writer(OnnxModel& out, const GraphRounding& rounding) : out_(out), rounding_(rounding), namer_(out) {}

  void rewrite(const Graph& source, Graph& graph) {
    Scope scope{graph};
    KernelWriter kernels(out_, graph, namer_);
    graph.nodes.clear();
    for (const Node& node : source.nodes) {
      const NodeRounding& own = rounding_.at(&node);
      Node copy = node;
      // The weights are the first constant of a layer with a kernel of its own, which takes them as they are stored.
      const size_t weights = own.kernel == LinearKernel::kQdq ? copy.inputs.size() : (own.constants[0] ? 0 : 1);
      for (size_t i = 0; i < copy.inputs.size(); ++i) {
        if (i != weights) copy.inputs[i] = read(scope, node.inputs[i], own.reads[i], own.constants[i]);
      }
      if (own.kernel != LinearKernel::kQdq) {
        kernels.write(std::move(copy), own.kernel, weights, *own.constants[weights]);
        continue;
      }
      if (node.is("MatMul") && own.constants[0] && own.constants[0]->scales.size() > 1)
        keep_unfused(graph, *own.constants[0], own, copy.inputs[0]);
      for (size_t i = 0; i < copy.bodies.size(); ++i) rewrite(node.bodies[i], copy.bodies[i]);
      const size_t index = graph.nodes.size();
      graph.nodes.push_back(std::move(copy));
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (!own.writes[i]) continue;
        const std::string& name = node.outputs[i];
        const bool is_output = std::ranges::count(source.outputs, name, &Port::name) > 0;
        const std::string raw = graph.nodes[index].outputs[i] = is_output ? namer_.fresh(name + "_float") : name;
        rounded_[name] = add_pair(graph, name, raw, is_output ? name : "", *own.writes[i]);
      }
    }
  }

 private:
  // A body has its own copies, so that they are computed only if it is, and lie beside the nodes that they fuse with.
  struct Scope {
    Graph& graph;
    std::map<std::pair<std::string, ElementType>, std::string> pairs;
    std::unordered_map<const StoredConstant*, std::string> constants;
  };

  // ONNX Runtime also has both operators in a domain of its own, which serves a model whose opset could not be
  // upgraded.
  std::string domain_for(ElementType type) {
    if (out_.opset() >= (element_bits(type) == 16 ? kSixteenBitOpset : kPerAxisOpset)) return "";
    return out_.opsets.try_emplace("com.microsoft", 1).first->first;
  }

  std::string add_pair(Graph& graph, const std::string& name, const std::string& from, std::string to,
                       const TensorGrid& on) {
    const std::string scale = namer_.add(out_, name + "_scale", Tensor::floats({}, {on.grid.scale}));
    const std::string zero = namer_.add(out_, name + "_zero_point", Tensor::filled(on.type, {}, on.grid.zero));
    const std::string codes = namer_.fresh(name + "_quantized");
    if (to.empty()) to = namer_.fresh(name + "_dequantized");
    const std::string domain = domain_for(on.type);
    graph.nodes.push_back(
        {"QuantizeLinear", {from, scale, zero}, {codes}, {}, namer_.fresh(name + "_QuantizeLinear"), domain});
    graph.nodes.push_back(
        {"DequantizeLinear", {codes, scale, zero}, {to}, {}, namer_.fresh(name + "_DequantizeLinear"), domain});
    return to;
  }

  std::string add_constant(Graph& graph, const std::string& name, const StoredConstant& stored) {
    if (stored.codes.is_f32()) return namer_.add(out_, name + "_corrected", stored.codes);
    const Shape shape = stored.scales.size() > 1 ? Shape{std::ssize(stored.scales)} : Shape{};
    const std::vector<std::string> parts{
        namer_.add(out_, name + "_quantized", stored.codes),
        namer_.add(out_, name + "_scale", Tensor::floats(shape, stored.scales)),
        namer_.add(out_, name + "_zero_point", Tensor::filled(stored.codes.type, shape, stored.zero))};
    Node& node = graph.nodes.emplace_back("DequantizeLinear", parts, std::vector{namer_.fresh(name + "_dequantized")});
    node.name = namer_.fresh(name + "_DequantizeLinear");
    node.domain = domain_for(stored.codes.type);
    if (!shape.empty()) node.attributes["axis"] = stored.axis;
    return node.outputs[0];
  }

  // At 8 bits ONNX Runtime may fuse a left-hand weight into a kernel that takes one scale, and then fails to run it.
  void keep_unfused(Graph& graph, const StoredConstant& weights, const NodeRounding& own, std::string& input) {
    if (!own.data_grid || element_bits(own.data_grid->type) > 8) return;
    const std::string shape = namer_.add(out_, input + "_shape", Tensor::list(weights.codes.shape));
    graph.nodes.push_back(
        {"Reshape", {input, shape}, {namer_.fresh(input + "_apart")}, {}, namer_.fresh(input + "_Reshape")});
    input = graph.nodes.back().outputs[0];
  }

  std::string read(Scope& scope, const std::string& name, const std::optional<TensorGrid>& on,
                   const SharedConstant& stored) {
    const std::string& written = rounded_.contains(name) ? rounded_[name] : name;
    if (!stored && !on) return written;
    std::string& known = stored ? scope.constants[stored.get()] : scope.pairs[{name, on->type}];
    if (known.empty())
      known = stored ? add_constant(scope.graph, name, *stored) : add_pair(scope.graph, name, written, "", *on);
    return known;
  }

  OnnxModel& out_;
  const GraphRounding& rounding_;
  Namer namer_;
  std::unordered_map<std::string, std::string> rounded_;
};

}  // namespace

OnnxModel with_qdq(const OnnxModel& model, const GraphRounding& rounding) {
  OnnxModel out = model;
  Writer(out, rounding).rewrite(model.graph, out.graph);
  prune(out);
  return out;
}

}  // namespace tare
