#include "jobs/inspect_graph.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "graph/config/config.h"
#include "graph/onnx/onnx_file.h"
#include "jobs/description.h"

namespace tare {
namespace {

void add_ports(Description& description, std::string_view key, const std::vector<Port>& ports) {
  JsonObject types;
  std::vector<std::string> words;
  for (const Port& port : ports) {
    types.emplace_back(port.name, port.describe());
    words.push_back(port.name + " " + port.describe());
  }
  description.add(key, types, key, some_of(words));
}

}  // namespace

Report inspect_onnx(const std::string& path) {
  const OnnxModel model = read_onnx(path, false);
  Description description(path, "onnx", "an ONNX model");
  description.add("opset", model.opset(), "opset", std::to_string(model.opset()));
  add_ports(description, "inputs", model.graph.inputs);
  add_ports(description, "outputs", model.graph.outputs);
  std::map<std::string, int64_t> operators;
  std::map<std::string, int64_t> activations;
  std::map<std::string, int64_t> constants;
  for_each_node(model.graph, [&](const Node& node) {
    ++operators[node.op];
    const Tensor* zero = model.constant(node.input(2));
    const Tensor* codes = model.constant(node.input(0));
    if (node.op == "QuantizeLinear") ++activations[element_name(zero != nullptr ? zero->type : ElementType::kU8)];
    if (node.op == "DequantizeLinear" && codes != nullptr) ++constants[element_name(codes->type)];
  });
  description.add_counts("operators", "operators", operators);
  description.add_counts("quantized_activations", "activations", activations);
  description.add_counts("quantized_constants", "quantized", constants);
  description.add("tensor_count", model.constants.size());
  description.add("total_size", model.constant_bytes(), "constants",
                  fmt::format("{}, of {}", model.constants.size(), format_size(model.constant_bytes())));
  return description.report();
}

Report inspect_build_config(const std::string& path) {
  const BuildConfig config = read_build_config(path, {});
  Description description(path, "build_config", "a Pulsar2 build config");
  const std::string type = config.root["model_type"].string_or("ONNX");
  const std::string method = config.quant("calibration_method").string_or("MinMax");
  description.add("model_type", type, "model", type);
  description.add("calibration_method", method, "calibration", method);
  std::vector<std::string> inputs;
  for (const Field& entry : items_of(config.quant("input_configs"))) inputs.push_back(entry["tensor_name"].string());
  description.add("input_names", inputs, "inputs", some_of(inputs));
  std::map<std::string, int64_t> rules;
  for (const Field& entry : items_of(config.quant("layer_configs"))) ++rules[entry["data_type"].string_or("other")];
  description.add_counts("layer_configs", "layer rules", rules);
  description.add_field_notes(config.notes);
  description.add("config", config.root.json());
  return description.report();
}

}  // namespace tare
