#include "graph/config/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "base/strings.h"
#include "graph/inputs/npy.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/runtime.h"
#include "io/text_file.h"

namespace tare {
namespace {

// `part` is like "name:1x3x224x224", where the name may hold colons too.
void fix_shape(Graph& graph, const Field& field, std::string_view part) {
  const size_t colon = part.rfind(':');
  const std::string name(trim(part.substr(0, colon)));
  std::vector<Dimension> shape;
  for (const std::string_view word : split(part.substr(colon + 1), 'x')) {
    const std::string_view text = trim(word);
    int64_t& size = shape.emplace_back().size;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
    if (colon == std::string_view::npos || end != text.data() + text.size() || size < 0 || size > INT32_MAX) {
      field.fail(fmt::format("\"{}\" is no name with a shape", part), "write it as a:1x3x224x224;b:1x10");
    }
  }
  const auto port = std::ranges::find(graph.inputs, name, &Port::name);
  if (port == graph.inputs.end()) refuse_name(field, name, "input", mapped(graph.inputs, &Port::name));
  const std::vector<Dimension> old = port->shape.value_or(shape);
  if (old.size() != shape.size())
    field.fail(fmt::format("{} is {}", name, port->describe()), "give a size for each axis");
  port->shape = shape;
  for (size_t i = 0; i < old.size(); ++i) {
    // The outputs' sizes follow a named size, and are unknown once a fixed one has changed.
    for (Port& output : graph.outputs) {
      for (size_t axis = 0; output.shape && axis < output.shape->size(); ++axis) {
        Dimension& dim = (*output.shape)[axis];
        if (old[i].size >= 0 && old[i].size != shape[i].size) dim = {};
        if (!dim.name.empty() && dim.name == old[i].name) dim = shape[i];
      }
    }
  }
}

Tensor read_values(const Field& entry, const BuildConfig& config, const Tensor& old) {
  std::vector<double> values = mapped(items_of(entry["data"]), &Field::number);
  if (!entry["data_path"].string_or("").empty()) {
    const Path path = config.locate(entry["data_path"]);
    constexpr int64_t kMaxBytes = 4 * kGiB;
    if (path.extension() == ".npy") return Tensor::from(parse_npy(read_file(path, kMaxBytes), path));
    if (path.extension() != ".txt") {
      const std::string bytes = read_file(path, kMaxBytes);
      if (bytes.size() != old.bytes().size()) return {};
      return Tensor::of(old.type, old.shape, std::vector(bytes.begin(), bytes.end()));
    }
    std::string text = read_text(path, kMaxBytes);
    std::ranges::replace_if(text, [](char c) { return c == ',' || c == '\n' || c == '\t'; }, ' ');
    for (const std::string_view word : split(text, ' ')) {
      if (word.empty()) continue;
      if (std::from_chars(word.data(), word.data() + word.size(), values.emplace_back()).ptr ==
          word.data() + word.size())
        continue;
      throw Error(
          {.file = path, .cause = fmt::format("\"{}\" is not a number", word), .remedy = "keep only the values"});
    }
  }
  return Tensor::of(ElementType::kF64, {std::ssize(values)}, values);
}

void replace_constant(OnnxModel& model, const Field& entry, const BuildConfig& config) {
  const std::string name = entry["name"].string();
  if (model.constant(name) == nullptr)
    refuse_name(entry["name"], name, "constant", mapped(std::views::keys(model.constants)));
  Tensor& old = model.constants.at(name);
  Tensor values = read_values(entry, config, old);
  if (values.type == ElementType::kNone || values.size() != old.size()) {
    entry.fail(
        fmt::format("the values do not fill {}, which is {} {}", name, element_name(old.type), format_shape(old.shape)),
        fmt::format("give {} of them", old.size()));
  }
  values.shape = old.shape;
  old = NodeRunner(model).run({"Cast", {name}, {name}, {{"to", static_cast<int64_t>(old.type)}}}, {values})[0];
}

// JSON does not tell 1 from 1.0 reliably, so an attribute keeps the type that it has, or that ONNX gives it.
Attribute attribute_from(const Field& value, const std::optional<Attribute>& old) {
  if (const auto* text = value.json().get_ptr<const std::string*>()) return *text;
  if (const auto* flag = value.json().get_ptr<const bool*>()) return int64_t{*flag ? 1 : 0};
  const bool is_real = old ? std::holds_alternative<float>(*old) || std::holds_alternative<std::vector<float>>(*old)
                           : dump_json(value.json()).find_first_of(".eE") != std::string::npos;
  if (value.json().is_array()) return is_real ? Attribute(floats_of(value)) : integers_of(value);
  return is_real ? Attribute(static_cast<float>(value.number())) : value.integer();
}

// Pulsar2 converts each of these to an AxReshape, whose shape is an attribute.
bool takes_shape(const Node& node) { return node.is_any({"Flatten", "Reshape", "Squeeze", "Unsqueeze"}); }

// With `of_axera`, the node stands for the operator that Pulsar2 makes of it, which may have attributes that ONNX
// lacks.
void patch_attribute(OnnxModel& model, Node& node, const std::string& key, const Field& value, bool of_axera,
                     BuildConfig& config) {
  const std::optional<Attribute> old =
      node.attributes.contains(key) ? node.attributes.at(key) : blank_attribute(model, node, key);
  if (old || !of_axera) {
    node.attributes[key] = attribute_from(value, old);
  } else if (key == "shape" && takes_shape(node)) {
    const std::string shape = Namer(model).add(model, node.name + "_shape", Tensor::list(integers_of(value)));
    node = {"Reshape", {node.input(0), shape}, node.outputs, {}, node.name};
  } else {
    config.note("quant_op_processors",
                fmt::format("ONNX's {} has no {}, so only the config for Pulsar2 sets it", node.op, key));
  }
}

void patch_node(OnnxModel& model, const Field& entry, bool of_axera, BuildConfig& config) {
  const std::string name = entry["op_name"].string();
  std::vector<std::string> names;
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      if (names.emplace_back(node.name) != name) continue;
      for (const auto& [key, value] : entry["attrs"].members())
        patch_attribute(model, node, key, value, of_axera, config);
    }
  });
  if (!contains(names, name)) refuse_name(entry["op_name"], name, "node", names);
}

}  // namespace

void apply_patches(OnnxModel& model, BuildConfig& config) {
  const std::string shapes = config.root["input_shapes"].string_or("");
  for (const std::string_view part : split(shapes, ';')) {
    if (!trim(part).empty()) fix_shape(model.graph, config.root["input_shapes"], part);
  }
  for (const Field& entry : items_of(config.root["const_processors"])) replace_constant(model, entry, config);
  for (const Field& entry : items_of(config.root["op_processors"])) patch_node(model, entry, false, config);
  for (const Field& entry : items_of(config.root["quant_op_processors"])) patch_node(model, entry, true, config);
}

}  // namespace tare
