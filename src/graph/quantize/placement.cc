#include "graph/quantize/placement.h"

#include <algorithm>
#include <ranges>

#include "base/strings.h"
#include "graph/onnx/linear.h"
#include "graph/onnx/operators.h"

namespace tare {
namespace {

// Returns the name without the words that tell a state's input from its output.
std::string state_name(const std::string& name) {
  std::string spaced = lower_case(name);
  std::ranges::replace_if(spaced, [](char c) { return c == '.' || c == '/'; }, '_');
  for (const std::string_view both : {"past_key_values", "present_key_values"}) {
    if (spaced.starts_with(both)) spaced.erase(0, both.size());
  }
  const std::vector<std::string_view> ends = split("in out input output new next prev past present", ' ');
  std::string rest;
  for (const std::string_view word : split(spaced, '_')) {
    if (!contains(ends, word)) rest += word;
  }
  return rest.find_first_not_of("0123456789") == std::string::npos ? "" : rest;  // input_1 is not output_1's state.
}

// A state keeps its shape, except along one axis where it may grow.
bool may_be_one_state(const Shape& before, const Shape& after) {
  int64_t changed = 0;
  for (size_t i = 0; i < before.size(); ++i)
    changed += before[i] == after[i] ? 0 : (before[i] < after[i] && i + 1 < before.size() ? 1 : 2);
  return changed <= 1;
}

// Follows data movement from a tensor, forwards or backwards, and returns the tensors that it reaches.
std::unordered_set<std::string> moved(const Links& links, const std::string& start, bool forwards) {
  std::unordered_set<std::string> reached{start};
  for (std::vector<std::string> open{start}; !open.empty();) {
    const std::string name = std::move(open.back());
    open.pop_back();
    const auto reach = [&](const std::string& other) {
      if (reached.insert(other).second) open.push_back(other);
    };
    if (forwards) {
      for (const auto& [node, input] : links.uses(name)) {
        if (kind_of(*node) == OpKind::kDataMovement && is_data_input(*node, input))
          std::ranges::for_each(node->outputs, reach);
      }
    } else if (const Node* node = links.producer(name); node != nullptr && kind_of(*node) == OpKind::kDataMovement) {
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (is_data_input(*node, i)) reach(node->inputs[i]);
      }
    }
  }
  return reached;
}

}  // namespace

bool Placement::is_quantizable(const std::string& tensor) const {
  return calibration_.was_seen(tensor) && !calibration_.has_no_range(tensor) && !structure_.is_inner(tensor);
}

ElementType Placement::widest_need(const std::string& tensor, ElementType least) const {
  for (const auto& [node, input] : structure_.links.uses(tensor)) {
    const ElementType need = is_data_input(*node, input) ? node_type(*node) : ElementType::kF32;
    if (need != ElementType::kF32 && (least == ElementType::kF32 || element_bits(need) > element_bits(least)))
      least = need;
  }
  return least;
}

ElementType Placement::own_type(const Node& node) const {
  const std::string& output = node.outputs[0];
  if (kind_of(node) == OpKind::kOther || calibration_.shape_tensors().keeps_float(node)) return ElementType::kF32;
  if (node.smoothing_role == SmoothingRole::kRestores) return widest_need(output, ElementType::kF32);
  if (!calibration_.was_seen(output) || calibration_.is_exact(output)) return ElementType::kF32;
  if (kind_of(node) != OpKind::kDataMovement) return precision_of(node).data;
  if (calibration_.has_no_range(output)) return ElementType::kF32;
  const ElementType type = movement_type(node);
  const auto survives = [&](const std::string& name) {
    return calibration_.split_ranges().fits_one_scale(name, type, OpKind::kDataMovement);
  };
  const bool keeps_parts =
      std::ranges::all_of(node.outputs, survives) && (gathers_inputs(node) || survives(node.input(0)));
  return keeps_parts ? type : ElementType::kF32;
}

ElementType Placement::movement_type(const Node& node) const {
  const Precision& asked = precision_of(node);
  // A layer_configs range that asks for FP32 also applies to the data movement within it.
  if (asked.named || asked.data == ElementType::kF32) return asked.data;
  ElementType type = ElementType::kF32;
  for (const std::string& own : node.outputs)
    type = widest_need(own, structure_.links.is_output(own) ? asked.data : type);
  return type;
}

ElementType Placement::output_type(const Node& node, const std::string& output) const {
  if (!is_quantizable(output) || calibration_.is_exact(output) || calibration_.shape_tensors().contains(output))
    return ElementType::kF32;
  const Precision& asked = precision_of(node);
  const ElementType type = node_type(node);
  const bool moves = kind_of(node) == OpKind::kDataMovement;
  if (asked.output != ElementType::kNone && (!moves || asked.named) && kind_of(node) != OpKind::kOther)
    return asked.output;
  return type == ElementType::kF32 || moves ? type : widest_need(output, type);
}

void Placement::place_output(const Node& node, const std::string& output) {
  const ElementType type = output_type(node, output);
  const bool survives = calibration_.split_ranges().fits_one_scale(output, type, OpKind::kDataMovement);
  written_[output] = survives ? type : ElementType::kF32;
  const bool is_passed_on =
      kind_of(node) == OpKind::kDataMovement && node_type(node) == ElementType::kF32 && is_quantizable(output) &&
      !calibration_.split_ranges().fits_one_scale(output, movement_type(node), OpKind::kDataMovement);
  if (!survives || is_passed_on) uneven_.push_back(output);
}

ElementType Placement::weight_type(const Node& node) const {
  const ElementType asked = precision_of(node).weights;
  // With 8-bit weights, most sums of durations are off by a frame, which shifts all that follows.
  if (calibration_.shape_tensors().keeps_float(node) && element_bits(asked) == 8) return ElementType::kS16;
  const std::optional<WeightedNode> linear = as_weighted(structure_.model, node);
  if (!linear || calibration_.split_ranges().fits_one_scale(node.inputs[linear->data_input()], node_type(node),
                                                            OpKind::kMatrixProduct))
    return asked;
  // Weights that compensate for inputs of very different ranges differ as widely themselves.
  return !linear->has_rows() || linear->has_uneven_inputs() ? ElementType::kF32 : asked;
}

ElementType Placement::read_type(const Node& node, size_t input) const {
  const std::string& name = node.inputs[input];
  const Node* maker = structure_.links.producer(name);
  // Engines fuse a Relu or a Clip into the node before it, and apply it to the unquantized sums.
  const bool bounds = (node.is("Relu") || node.is("Clip")) && structure_.fused && maker != nullptr &&
                      structure_.links.only_reader(name) == &node && kind_of(*maker) != OpKind::kDataMovement;
  const bool rounds = is_data_input(node, input) && is_quantizable(name) && !bounds &&
                      (!calibration_.is_exact(name) || kind_of(node) == OpKind::kMatrixProduct);
  // For a Concat or a Scatter, own_type() has already checked the output.
  return rounds && (gathers_inputs(node) ||
                    calibration_.split_ranges().fits_one_scale(name, node_type(node), kind_of(node)))
             ? node_type(node)
             : ElementType::kF32;
}

bool Placement::stores(const Node& node, size_t input) const {
  const std::string& name = node.inputs[input];
  if (node_type(node) == ElementType::kF32 || !is_data_input(node, input) || !rounds_constants(node)) return false;
  if (structure_.model.float_constant(name) == nullptr || calibration_.has_no_range(name)) return false;
  // The factors and offsets for parts of very different ranges differ as widely themselves.
  if (!calibration_.split_ranges().fits_one_scale(node.outputs[0], node_type(node), OpKind::kDataMovement))
    return false;
  if (structure_.layers()[structure_.layer_of(node)].nodes[0] != &node || structure_.is_inner(node.outputs[0])) {
    return kind_of(node) == OpKind::kMatrixProduct && !as_weighted(structure_.model, node);
  }
  return !as_weighted(structure_.model, node) && !calibration_.has_no_range(node.outputs[0]);
}

const std::string& Placement::root(const std::string& tensor) const {
  auto own = parents_.try_emplace(tensor, tensor).first;
  while (own->second != own->first) {
    own->second = parents_.at(own->second);
    own = parents_.find(own->second);
  }
  return own->first;
}

bool Placement::join(const std::string& first, const std::string& second, ElementType type) {
  const SplitRanges& parts = calibration_.split_ranges();
  const auto group_of = [&](const std::string& tensor) -> Group& {
    return groups_.try_emplace(root(tensor), Group{parts.extent(tensor), parts.coarsest_scale(tensor)}).first->second;
  };
  Group& kept = group_of(first);
  const Group& added = group_of(second);
  if (&kept == &added) return true;
  const Group both{hull(kept.extent, added.extent), std::min(kept.coarsest_scale, added.coarsest_scale)};
  if (type != ElementType::kF32 &&
      grid_for(both.extent, element_bits(type), is_signed(type)).scale > both.coarsest_scale)
    return false;
  kept = both;
  const std::string& top = root(first);
  parents_.at(root(second)) = top;
  return true;
}

// An input of a Concat or a Scatter keeps its own, finer scale if other nodes read it too.
void Placement::join_moved(const Node& node) {
  const bool gathers = gathers_inputs(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::string& input = node.inputs[i];
    const bool is_table = !gathers && stores(node, i);
    if (!is_table &&
        (read_type(node, i) == ElementType::kF32 || (gathers && structure_.links.only_reader(input) == nullptr)))
      continue;
    for (const std::string& output : node.outputs) {
      if (is_quantizable(output) && join(input, output, node_type(node)) && !gathers) copies_.insert(output);
    }
  }
}

void Placement::join_loops(const GraphContext& context) {
  const Graph& graph = structure_.model.graph;
  std::unordered_map<std::string, std::unordered_set<std::string>> origins;
  for (const Port& output : graph.outputs) origins[output.name] = moved(structure_.links, output.name, false);
  for (const Port& input : graph.inputs) {
    if (!is_quantizable(input.name)) continue;
    const std::string state = state_name(input.name);
    for (const Port& output : graph.outputs) {
      if (!is_quantizable(output.name) || context.shapes.at(input.name).size() != context.shapes.at(output.name).size())
        continue;
      const std::unordered_set<std::string>& before = origins[output.name];
      const bool is_named_so = !state.empty() && state == state_name(output.name) &&
                               may_be_one_state(context.shapes.at(input.name), context.shapes.at(output.name));
      if (!before.contains(input.name) && !is_named_so) continue;
      const ElementType type = widest_need(input.name, written_type(output.name));
      if (!join(input.name, output.name, type)) continue;
      loops_.push_back({input.name, output.name});
      for (const std::string& name : moved(structure_.links, input.name, true)) {
        if (before.contains(name) && is_quantizable(name)) join(input.name, name, type);
      }
    }
  }
}

Placement::Placement(const GraphContext& context, const GraphCalibration& calibration, const Precisions& precisions)
    : structure_(context.structure), calibration_(calibration), precisions_(precisions) {
  const std::vector<const Node*>& nodes = structure_.links.nodes();
  for (const Node* node : nodes | std::views::reverse) node_types_[node] = own_type(*node);
  for (const Node* node : nodes) {
    for (const std::string& output : node->outputs) {
      const Node* reader = structure_.links.only_reader(output);
      const bool is_bounded = reader != nullptr && (reader->is("Relu") || reader->is("Clip")) &&
                              node_type(*reader) != ElementType::kF32 && read_type(*reader, 0) == ElementType::kF32 &&
                              reader->inputs[0] == output;
      if (!output.empty() && !is_bounded) place_output(*node, output);
    }
    if (kind_of(*node) == OpKind::kDataMovement && node_type(*node) != ElementType::kF32) join_moved(*node);
  }
  join_loops(context);
  std::unordered_set<std::string> listed;
  const auto list = [&](const std::string& name) {
    if (!copies_.contains(name) && listed.insert(name).second) sources_[root(name)].push_back(name);
  };
  for (const Node* node : nodes) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (read_type(*node, i) != ElementType::kF32 || stores(*node, i)) list(node->inputs[i]);
    }
    for (const std::string& output : node->outputs) {
      if (written_type(output) != ElementType::kF32) list(output);
    }
  }
}

std::vector<std::string> Placement::all_sources() const {
  std::vector<std::string> names;
  for (const auto& [top, sources] : sources_) append(names, sources);
  return names;
}

}  // namespace tare
