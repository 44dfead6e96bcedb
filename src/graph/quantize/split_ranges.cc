#include "graph/quantize/split_ranges.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/onnx/linear.h"
#include "graph/quantize/calibration.h"

namespace tare {
namespace {

// A part must span at least this many quantization steps. An addend needs fewer, since it is often meant to be small.
// An output gets more, since leaving it in floats costs nothing.
constexpr double kSteps = 16;
constexpr double kStepsOfAddend = 4;
constexpr double kStepsOfOutput = 64;

// Whether each value of its result is one of an input's.
bool places_values(const Node& node) {
  return kind_of(node) == OpKind::kDataMovement || !node.bodies.empty() || node.is_any({"Where", "Max", "Min", "Pad"});
}

// Whether parts of its input are still parts of its result, in about the same proportion.
bool keeps_parts(const Structure& structure, const Node& node) {
  if (node.is("Conv")) return node.get<int64_t>("group", 1) > 1;
  return kind_of(node) == OpKind::kArithmetic &&
         !structure.layers()[structure.layer_of(node)].names[0].ends_with("Normalization") &&
         !node.is_any({"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh"});
}

// Returns the smallest nonzero magnitude that the node multiplies by, or infinity if it has no constant factors.
double least_factor(const OnnxModel& model, const Node& node) {
  const std::optional<size_t> side = constant_side(model, node);
  double least = HUGE_VAL;
  if (!side || !(node.is("Mul") || (node.is("Div") && *side == 1))) return least;
  for (const float value : model.constant(node.inputs[*side])->values()) {
    if (value != 0) least = std::min<double>(least, std::abs(node.is("Mul") ? value : 1 / value));
  }
  return least;
}

// Estimates from the layer's weights the ratio of its narrowest output channel to its widest. It is 1 without weights.
double least_share(const Structure& structure, const Node& node) {
  const auto linear = as_weighted(structure.model, *structure.layers()[structure.layer_of(node)].nodes[0]);
  if (!linear) return 1;
  const Tensor rows = linear->matrix();
  double least = HUGE_VAL;
  double largest = 0;
  for (int64_t row = 0; row < linear->outputs; ++row) {
    const ValueRange own = extent_of(rows.values().subspan(row * linear->columns(), linear->columns()));
    const double peak = std::max(own.high, -own.low);
    if (peak > 0) least = std::min(least, peak);
    largest = std::max(largest, peak);
  }
  return largest > 0 ? least / largest : 1;
}

void lower(std::unordered_map<std::string, double>& limits, const std::string& tensor, double limit) {
  double& known = limits.try_emplace(tensor, limit).first->second;
  known = std::min(known, limit);
}

}  // namespace

SplitRanges::SplitRanges(const Structure& structure, Extents extents, const std::vector<float>& output_spans)
    : extents_(std::move(extents)) {
  for (size_t i = 0; const Port& port : structure.model.graph.outputs) {
    graph_outputs_.insert(port.name);
    // Values far from 0, such as temperatures in kelvins, would share a few codes.
    if (const float own = output_spans[i++]; own > 0) lower(moved_limits_, port.name, own / kSteps);
  }
  const auto is_graph_output = [&](const std::string& name) { return graph_outputs_.contains(name); };
  for (const Node* node : structure.links.nodes() | std::views::reverse) {
    if (kind_of(*node) == OpKind::kDataMovement && std::ranges::any_of(node->outputs, is_graph_output))
      graph_outputs_.insert(node->inputs.begin(), node->inputs.end());
  }
  find_parts(structure, structure.model.graph);
  find_needs(structure);
}

double SplitRanges::span(const std::string& tensor) const {
  const ValueRange own = extent(tensor);
  return static_cast<double>(own.high) - own.low;
}

SplitRanges::Spans SplitRanges::narrowest(const std::string& tensor) const {
  return find_or(narrowest_, tensor, {span(tensor), span(tensor), span(tensor)});
}

double SplitRanges::limit(const std::string& tensor, OpKind user) const {
  if (span(tensor) == 0) return HUGE_VAL;
  if (user == OpKind::kMatrixProduct) return narrowest(tensor)[kConcatenated] / kSteps;
  const double computed = std::min(narrowest(tensor)[kSummed] / kSteps, find_or(computed_limits_, tensor, HUGE_VAL));
  return user == OpKind::kDataMovement ? std::min(computed, find_or(moved_limits_, tensor, HUGE_VAL)) : computed;
}

bool SplitRanges::fits_one_scale(const std::string& tensor, ElementType type, OpKind user) const {
  return type == ElementType::kF32 ||
         grid_for(extent(tensor), element_bits(type), is_signed(type)).scale <= limit(tensor, user);
}

// A narrow part of one addend is covered by the others, unless they are narrow too.
SplitRanges::Spans SplitRanges::parts_of_sum(const std::vector<std::string>& addends, double own) const {
  Spans spans{};
  double least = own;
  for (const std::string& addend : addends) {
    std::ranges::transform(spans, narrowest(addend), spans.begin(), std::ranges::max);
    least = std::min(least, span(addend));
  }
  return {spans[kConcatenated], std::min(spans[kSummed], least * kSteps / kStepsOfAddend),
          std::min(spans[kScaled], least)};
}

SplitRanges::Spans SplitRanges::parts_of(const Structure& structure, const Node& node,
                                         const std::string& output) const {
  const OnnxModel& model = structure.model;
  const double own = span(output);
  std::vector<std::string> inputs = results_of_bodies(node, output);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_data_input(node, i)) inputs.push_back(node.inputs[i]);
  }
  // A constant is a part only where it is laid beside others, as a table of anchors is.
  std::erase_if(inputs, [&](const std::string& name) {
    const Tensor* constant = model.constant(name);
    return span(name) == 0 || (constant != nullptr && (!places_values(node) || constant->size() == 1));
  });
  Spans spans{own, own, own};
  if (inputs.empty() || !(places_values(node) || keeps_parts(structure, node))) return spans;
  if (node.is_any({"Add", "Mean", "Sub", "Sum"})) return parts_of_sum(inputs, own);
  for (const std::string& input : inputs) {
    const double factor = places_values(node) ? 1 : own / span(input);
    std::ranges::transform(spans, narrowest(input), spans.begin(),
                           [&](double least, double part) { return std::min(least, part * factor); });
  }
  spans[kScaled] = std::min(spans[kScaled], span(inputs[0]) * least_factor(model, node));
  return spans;
}

void SplitRanges::find_parts(const Structure& structure, const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const Graph& body : node.bodies) find_parts(structure, body);
    for (const std::string& output : node.outputs) {
      if (span(output) == 0) continue;
      Spans spans = parts_of(structure, node, output);
      if (graph_outputs_.contains(output))
        spans[kScaled] =
            std::min(spans[kScaled], span(output) * least_share(structure, node) * kStepsOfOutput / kSteps);
      for (double& part : spans) part = std::min(part, span(output));
      narrowest_[output] = spans;
    }
  }
}

// This goes backwards, since a Split or a Slice needs its input as finely resolved as its outputs.
void SplitRanges::find_needs(const Structure& structure) {
  for (const Node* node : structure.links.nodes() | std::views::reverse) {
    const bool moves = kind_of(*node) == OpKind::kDataMovement;
    const std::optional<size_t> side = constant_side(structure.model, *node);
    const bool is_pointwise = node->is_any({"Abs", "Clip", "LeakyRelu", "Neg", "Relu"}) ||
                              (side && node->is_any({"Add", "Div", "Mul", "Sub"}));
    const std::string& input = node->input(!moves && side == 0 ? 1 : 0);
    for (const std::string& output : node->outputs) {
      if (span(output) == 0) continue;
      const double cut =
          std::min(find_or(moved_limits_, output, HUGE_VAL), find_or(computed_limits_, output, HUGE_VAL));
      if (is_pointwise) lower(computed_limits_, input, span(input) > 0 ? cut * span(input) / span(output) : HUGE_VAL);
      if (graph_outputs_.contains(output)) lower(moved_limits_, output, narrowest(output)[kScaled] / kStepsOfOutput);
      if (moves && !gathers_inputs(*node)) lower(moved_limits_, input, limit(output, OpKind::kDataMovement));
    }
  }
}

}  // namespace tare
