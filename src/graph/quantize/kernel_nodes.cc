#include "graph/quantize/kernel_nodes.h"

namespace tare {

std::string KernelWriter::add(const std::string& op, std::vector<std::string> inputs, const std::string& wanted) {
  const std::string output = namer_.fresh(wanted);
  graph_.nodes.push_back({op, std::move(inputs), {output}, {}, namer_.fresh(output + "_" + op)});
  return output;
}

std::string KernelWriter::as_floats(const std::string& codes) {
  const std::string floats = add("Cast", {codes}, codes + "_float");
  graph_.nodes.back().attributes["to"] = static_cast<int64_t>(ElementType::kF32);
  return floats;
}

// ONNX Runtime fuses these nodes and any bias into one kernel.
void KernelWriter::write_dynamic(Node node, const std::string& scales) {
  const std::string data = node.inputs[0];
  const std::string output = node.outputs[0];
  std::vector<std::string>& parts = dynamic_[data];
  if (parts.empty()) {
    for (const char* part : {"_quantized", "_scale", "_zero_point"}) parts.push_back(namer_.fresh(data + part));
    graph_.nodes.push_back({"DynamicQuantizeLinear", {data}, parts, {}, namer_.fresh(data + "_QuantizeLinear")});
  }
  const std::string both = add("Mul", {parts[1], scales}, output + "_scale");
  const std::string zero = namer_.add(model_, node.inputs[1] + "_zero", Tensor::filled(ElementType::kS8, {}, 0));
  const std::string sums = namer_.fresh(output + "_sums");
  graph_.nodes.push_back(
      {"MatMulInteger", {parts[0], node.inputs[1], parts[2], zero}, {sums}, {}, std::move(node.name)});
  const std::string floats = as_floats(sums);
  graph_.nodes.push_back({"Mul", {floats, both}, {output}, {}, namer_.fresh(output + "_Mul")});
}

void KernelWriter::write_blocks(Node node, const std::string& scales, const StoredConstant& weights) {
  const Format format = weights.blocks.value_or(Format());
  node.op = "MatMulNBits";
  node.domain = model_.opsets.try_emplace("com.microsoft", 1).first->first;
  node.inputs.push_back(scales);
  if (format.zero_point) node.inputs.push_back(namer_.add(model_, node.inputs[1] + "_zero_point", weights.zeros));
  node.attributes = {{"K", weights.values.shape[0]},
                     {"N", weights.values.shape[1]},
                     {"bits", int64_t{format.element.bits}},
                     {"block_size", int64_t{format.block}}};
  graph_.nodes.push_back(std::move(node));
}

void KernelWriter::write(Node node, LinearKernel kernel, size_t input, const StoredConstant& weights) {
  const std::string name = node.inputs[input];
  const bool broadcasts = kernel == LinearKernel::kFloats || kernel == LinearKernel::kTable;
  Shape shape(broadcasts ? weights.codes.rank() - weights.axis : 1, 1);
  shape[0] = std::ssize(weights.scales);
  const std::string scales = namer_.add(model_, name + "_scale", Tensor::floats(shape, weights.scales));
  node.inputs[input] = namer_.add(model_, name + "_quantized", weights.codes);
  if (kernel == LinearKernel::kDynamic) return write_dynamic(std::move(node), scales);
  if (kernel == LinearKernel::kBlocks) return write_blocks(std::move(node), scales, weights);
  if (kernel == LinearKernel::kFloats) {
    // ONNX Runtime folds these two when it loads the model. It would run a DequantizeLinear each time.
    node.inputs[input] = add("Mul", {as_floats(node.inputs[input]), scales}, name + "_dequantized");
    return graph_.nodes.push_back(std::move(node));
  }
  const std::string output = std::exchange(node.outputs[0], namer_.fresh(node.outputs[0] + "_quantized"));
  graph_.nodes.push_back(node);
  const std::vector<std::string> factors{as_floats(node.outputs[0]),
                                         add("Gather", {scales, node.inputs[1]}, output + "_scale")};
  graph_.nodes.push_back({"Mul", factors, {output}, {}, namer_.fresh(output + "_Mul")});
}

}  // namespace tare
