#include "graph/onnx/shape_tensors.h"

#include <algorithm>

#include "base/strings.h"
#include "graph/onnx/operators.h"

namespace tare {
namespace {

using Slots = std::unordered_map<std::string_view, uint32_t>;  // It maps an operator to a mask with one bit per input.

Slots slots_of(std::initializer_list<std::pair<uint32_t, std::string_view>> rows) {
  Slots slots;
  for (const auto& [inputs, ops] : rows) {
    for (const std::string_view op : split(ops, ' ')) slots[op] = inputs;
  }
  return slots;
}

bool has_slot(const Slots& slots, const Node& node, size_t input) {
  return input < 32 && ((find_or(slots, node.op, 0) >> input) & 1) != 0;
}

bool takes_length(const Node& node, size_t input) {
  static const Slots kSlots = slots_of({
      {0b1, "BlackmanWindow ConstantOfShape HammingWindow HannWindow Loop"},
      {0b10,
       "AffineGrid CenterCropPad DFT Expand OneHot Pad Reshape ReverseSequence Split SplitToSequence Tile TopK Trilu "
       "Upsample"},
      {0b11, "MelWeightMatrix"},
      {0b100, "MaxUnpool NonMaxSuppression"},
      {0b110, "Col2Im"},
      {0b111, "Range"},
      {0b1010, "STFT"},
      {0b1110, "Resize"},
      {0b10000, "GRU LSTM RNN"},
      {0b11110, "Slice"},
  });
  return has_slot(kSlots, node, input);
}

bool takes_index(const Node& node, size_t input) {
  static const Slots kSlots = slots_of({
      {0b1, "OneHot"},
      {0b10, "Gather GatherElements GatherND Scatter ScatterElements ScatterND SequenceAt SequenceErase"},
      {0b100, "SequenceInsert TensorScatter"},
  });
  return has_slot(kSlots, node, input);
}

// Whether the input is a condition or a coordinate, or is about to be rounded to a whole number.
bool takes_decision(const Node& node, size_t input) {
  static const Slots kSlots =
      slots_of({{0b1, "Ceil Floor If Round"}, {0b10, "Compress GridSample Loop MaxRoiPool"}, {0b110, "RoiAlign"}});
  return has_slot(kSlots, node, input);
}

ElementType cast_type(const Node& node) {
  return static_cast<ElementType>(node.is("Cast") ? node.get<int64_t>("to", 0) : 0);
}

bool compares(const Node& node) {
  return node.is_any({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}) ||
         cast_type(node) == ElementType::kBool;
}

// Whether the node outputs positions, chosen by the order of its inputs or at random.
bool selects(const Node& node) {
  return node.is_any(
             {"ArgMax", "ArgMin", "Hardmax", "Multinomial", "NonMaxSuppression", "NonZero", "TopK", "Unique"}) ||
         (node.is("MaxPool") && node.outputs.size() > 1 && !node.outputs[1].empty());
}

bool reads_values(const Node& node, size_t input) {
  if (node.is("CastLike")) return input == 0;
  return !node.is_any({"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"});
}

// Where(x > 0, x, y) is an activation function, and selects no position.
bool is_activation(const OnnxModel& model, const Links& links, const Node& comparison) {
  const auto is_scalar = [&](const std::string& name) {
    return model.constant(name) != nullptr && model.constant(name)->size() == 1;
  };
  const auto picks_it = [&](const Links::Use& use) {
    return use.node->is("Where") &&
           std::ranges::find_first_of(use.node->inputs, comparison.inputs) != use.node->inputs.end();
  };
  return std::ranges::any_of(comparison.inputs, is_scalar) && !links.is_output(comparison.outputs[0]) &&
         std::ranges::all_of(links.uses(comparison.outputs[0]), picks_it);
}

bool serves_others(const Links& links, const std::string& tensor) {
  const auto is_other = [](const Links::Use& use) {
    return reads_values(*use.node, use.input) && !takes_index(*use.node, use.input);
  };
  const Node* maker = links.producer(tensor);
  if (maker != nullptr && is_wide_integer(cast_type(*maker))) return false;  // All of its readers get the whole number.
  return std::ranges::count_if(links.uses(tensor), is_other) + (links.is_output(tensor) ? 1 : 0) > 1;
}

// Maps each input of a body to the tensors that feed it.
std::unordered_map<std::string, std::vector<std::string>> find_feeds(const Links& links) {
  std::unordered_map<std::string, std::vector<std::string>> feeds;
  for (const Node* node : links.nodes()) {
    for (const Graph& body : node->bodies) {
      for (size_t i = 0; i < body.inputs.size(); ++i) {
        std::vector<std::string>& own = feeds[body.inputs[i].name];
        if (!node->is("Loop")) {
          own = node->inputs;
          for (const Port& port : body.outputs) own.push_back(port.name);
        } else if (i > 0 && i <= body.outputs.size()) {
          own = {node->input(i), body.outputs[i - 1].name};
        }
      }
    }
  }
  return feeds;
}

}  // namespace

void ShapeTensors::reach(const std::string& tensor, Goal goal) {
  const auto [known, is_new] = tensors_.try_emplace(tensor, goal);
  if (!is_new && known->second >= goal) return;
  known->second = goal;
  open_.push_back(tensor);
}

void ShapeTensors::start_at(const OnnxModel& model, const Links& links, const Node& node) {
  const bool decides =
      selects(node) || is_wide_integer(cast_type(node)) || (compares(node) && !is_activation(model, links, node));
  if (decides) nodes_.insert(&node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (decides || takes_decision(node, i)) reach(node.inputs[i], Goal::kOrder);
    if (takes_index(node, i)) reach(node.inputs[i], Goal::kIndex);
    if (takes_length(node, i)) reach(node.inputs[i], Goal::kLength);
  }
  // A Loop's body outputs its condition first.
  if (node.is("Loop") && !node.bodies.empty() && !node.bodies[0].outputs.empty())
    reach(node.bodies[0].outputs[0].name, Goal::kOrder);
}

void ShapeTensors::follow(const Node& node, const std::string& output, Goal goal) {
  if (!node.bodies.empty()) {
    for (const std::string& result : results_of_bodies(node, output)) reach(result, goal);
    return;
  }
  const bool multiplies =
      kind_of(node) == OpKind::kMatrixProduct || !node.domain.empty() || node.is_any({"GRU", "LSTM", "RNN"});
  if (multiplies && goal == Goal::kOrder) return;
  nodes_.insert(&node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_place =
        selects(node) || compares(node) || (i > 0 && (takes_index(node, i) || takes_decision(node, i)));
    if (reads_values(node, i)) reach(node.inputs[i], is_place ? Goal::kOrder : goal);
  }
}

ShapeTensors::ShapeTensors(const OnnxModel& model, const Links& links) {
  for (const Node* node : links.nodes()) start_at(model, links, *node);
  const auto feeds = find_feeds(links);
  while (!open_.empty()) {
    const std::string tensor = std::move(open_.back());
    open_.pop_back();
    Goal goal = tensors_.at(tensor);
    if (goal == Goal::kIndex && serves_others(links, tensor)) goal = Goal::kOrder;
    if (const Node* maker = links.producer(tensor)) follow(*maker, tensor, goal);
    if (!feeds.contains(tensor)) continue;
    for (const std::string& feed : feeds.at(tensor)) reach(feed, goal);
  }
}

bool ShapeTensors::has_products() const {
  return std::ranges::any_of(nodes_, [](const Node* node) { return kind_of(*node) == OpKind::kMatrixProduct; });
}

}  // namespace tare
