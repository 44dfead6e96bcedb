#include "graph/quantize/precision.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/nearest.h"
#include "base/strings.h"
#include "graph/onnx/operators.h"

namespace tare {
namespace {

constexpr std::array kTypeKeys{"data_type", "weight_data_type", "output_data_type"};
enum Level : uint8_t { kWhole, kRange, kOpType, kName };

using Names = std::unordered_set<std::string>;

bool is_supported(ElementType type) { return type <= ElementType::kS16; }

// Returns the values under the key and under its plural.
std::vector<Field> listed(const Field& entry, const std::string& key) {
  std::vector<Field> fields = items_of(entry[key + "s"]);
  if (!entry[key].string_or("").empty()) fields.push_back(entry[key]);
  return fields;
}

Names names_in(const Field& entry, const std::string& key) {
  Names names;
  for (const Field& field : listed(entry, key)) names.insert(field.string());
  return names;
}

bool is_open(const Names& ends) { return ends.empty() || ends.contains(kEveryTensor); }

Level level_of(const Field& entry) {
  const bool by_name = !listed(entry, "layer_name").empty();
  const bool by_type = !listed(entry, "op_type").empty();
  const Names starts = names_in(entry, "start_tensor_name");
  const Names ends = names_in(entry, "end_tensor_name");
  const bool by_range = !starts.empty() || !ends.empty();
  if (int{by_name} + int{by_type} + int{by_range} != 1) {
    entry.fail("it must select layers in just one way: by name, by op type or by a range of tensors",
               "give each way an entry of its own; start_tensor_names and end_tensor_names of DEFAULT select all");
  }
  if (by_range) return is_open(starts) && is_open(ends) ? kWhole : kRange;
  return by_name ? kName : kOpType;
}

// Returns the nodes on any path from a start tensor to an end tensor, with the nodes of their bodies.
Names nodes_between(const Graph& graph, const Field& entry) {
  const Links links(graph);
  const Names starts = names_in(entry, "start_tensor_name");
  const auto any_in = [](const std::vector<std::string>& tensors, const Names& set) {
    return std::ranges::any_of(tensors, [&](const std::string& name) { return !name.empty() && set.contains(name); });
  };
  Names after = starts;
  std::vector<const Node*> reached;
  for (const Node* node : links.nodes()) {
    if (!is_open(starts) && !any_in(node->inputs, after) && !any_in(node->captures(), after)) continue;
    after.insert(node->outputs.begin(), node->outputs.end());
    reached.push_back(node);
  }
  Names before = names_in(entry, "end_tensor_name");
  const bool to_the_end = is_open(before);
  Names nodes;
  for (size_t i = reached.size(); i-- > 0;) {
    const Node& node = *reached[i];
    if (!to_the_end && !any_in(node.outputs, before)) continue;
    for (const std::vector<std::string>& read : {node.inputs, node.captures()}) before.insert(read.begin(), read.end());
    nodes.insert(node.name);
    for (const Graph& body : node.bodies) for_each_node(body, [&](const Node& own) { nodes.insert(own.name); });
  }
  return nodes;
}

void check_names(const std::vector<Field>& fields, const std::vector<std::string>& names, std::string_view kind) {
  if (fields.empty()) return;
  const Names known(names.begin(), names.end());
  for (const Field& field : fields) {
    if (!known.contains(field.string())) refuse_name(field, field.string(), kind, names);
  }
}

// Configs are reused between models, so an operator that this model lacks is only a warning, unless its case is wrong.
void check_op_types(const Field& entry, const Names& present, std::vector<std::string>& warnings) {
  std::vector<std::string> known = quantizable_op_types();
  append(known, present);
  for (const Field& field : listed(entry, "op_type")) {
    const std::string& op = field.string();
    if (present.contains(op)) continue;
    const std::string remedy = contains(known, op) ? "" : suggest(op, known, "");
    const auto same_letters = [&](const std::string& own) { return own != op && lower_case(own) == lower_case(op); };
    if (std::ranges::any_of(known, same_letters)) field.fail(fmt::format("\"{}\" is no operator", op), remedy);
    warnings.push_back(fmt::format("layer_configs: the model has no {}{}{}", op, remedy.empty() ? "" : "; ", remedy));
  }
}

// The types are in the order of kTypeKeys.
void override_with(const std::array<ElementType, 3>& types, Level level, Precision& own) {
  const auto [data, weights, output] = types;
  if (data != ElementType::kNone) {
    const bool floats = data == ElementType::kF32;
    own = {data, floats ? data : (own.data == ElementType::kF32 ? ElementType::kS8 : own.weights), ElementType::kNone,
           level >= kOpType};
  }
  if (weights != ElementType::kNone) own.weights = weights;
  if (output != ElementType::kNone) own.output = output;
}

// highest_mix_precision gives FP32 to the operators for which Pulsar2's manual allows it, and 16 bits to the others.
void promote_to_highest(const GraphLayer& layer, Precision& own) {
  if (npu_takes_floats(layer)) own.data = ElementType::kF32;
  if (element_bits(own.data) == 8) own.data = ElementType::kU16;
  if (element_bits(own.output) == 8) own.output = ElementType::kNone;
}

}  // namespace

bool npu_takes_floats(const GraphLayer& layer) {
  return layer.nodes.size() == 1 &&
         layer.nodes[0]->is_any({"Add", "Concat", "Div", "LeakyRelu", "Mul", "Relu", "Sigmoid", "Softmax", "Sub"});
}

void check_layer_configs(BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings) {
  std::vector<std::string> nodes;
  std::vector<std::string> tensors{kEveryTensor};
  Names ops;
  for (const Port& port : model.graph.inputs) tensors.push_back(port.name);
  for_each_node(model.graph, [&](const Node& node) {
    nodes.push_back(node.name);
    append(tensors, node.outputs);
    ops.insert(node.op);
  });
  for (const auto& [name, value] : model.constants) tensors.push_back(name);
  const Structure structure(model, true);
  for (const GraphLayer& layer : structure.layers()) ops.insert(layer.names.begin(), layer.names.end());
  for (const Field& entry : items_of(config.quant("layer_configs"))) {
    const Level level = level_of(entry);
    check_names(listed(entry, "layer_name"), nodes, "node");
    check_names(listed(entry, "start_tensor_name"), tensors, "tensor");
    check_names(listed(entry, "end_tensor_name"), tensors, "tensor");
    check_op_types(entry, ops, warnings);
    if (level == kRange && nodes_between(model.graph, entry).empty()) {
      entry.fail("no node lies between its start and end tensors", "check that they are not the wrong way round");
    }
    for (const char* key : kTypeKeys) {
      if (is_supported(type_named(entry[key]))) continue;
      config.note(fmt::format("quant.layer_configs.{}", key), fmt::format("{} is left as FP32", entry[key].string()));
    }
  }
}

void warn_of_lost_layers(const BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings) {
  Names left;
  for_each_node(model.graph, [&](const Node& node) { left.insert(node.name); });
  std::vector<std::string> lost;
  for (const Field& entry : items_of(config.quant("layer_configs"))) {
    for (const Field& name : listed(entry, "layer_name")) {
      if (!left.contains(name.string())) lost.push_back(name.string());
    }
  }
  if (!lost.empty())
    warnings.push_back("layer_configs: these nodes were folded away, so their rules do nothing: " + some_of(lost));
}

bool asks_for_16_bits(const BuildConfig& config) {
  if (config.quant("highest_mix_precision").boolean_or(false)) return true;
  return std::ranges::any_of(items_of(config.quant("layer_configs")), [](const Field& entry) {
    return std::ranges::any_of(kTypeKeys, [&](const char* key) {
      return type_named(entry[key]) == ElementType::kU16 || type_named(entry[key]) == ElementType::kS16;
    });
  });
}

Precisions resolve_precisions(const BuildConfig& config, const Structure& structure, const Graph& ranges) {
  std::vector<Field> entries = items_of(config.quant("layer_configs"));
  std::ranges::stable_sort(entries, {}, level_of);
  Precisions precisions(structure.layers().size());
  for (const Field& entry : entries) {
    const Level level = level_of(entry);
    const Names chosen =
        level == kRange ? nodes_between(ranges, entry) : names_in(entry, level == kName ? "layer_name" : "op_type");
    std::array<ElementType, 3> types{};
    std::ranges::transform(kTypeKeys, types.begin(), [&](const char* key) {
      return is_supported(type_named(entry[key])) ? type_named(entry[key]) : ElementType::kF32;
    });
    for (size_t i = 0; i < precisions.size(); ++i) {
      const GraphLayer& layer = structure.layers()[i];
      const bool matches =
          level == kOpType
              ? std::ranges::any_of(layer.names, [&](const std::string& op) { return chosen.contains(op); })
              : std::ranges::any_of(layer.nodes, [&](const Node* own) { return chosen.contains(own->name); });
      if (level != kWhole && !matches) continue;
      override_with(types, level, precisions[i]);
    }
  }
  if (config.quant("highest_mix_precision").boolean_or(false)) {
    for (size_t i = 0; i < precisions.size(); ++i) promote_to_highest(structure.layers()[i], precisions[i]);
  }
  return precisions;
}

}  // namespace tare
