#include "graph/quantize/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/onnx/constant_store.h"
#include "graph/onnx/operators.h"

namespace tare {
namespace {

bool can_carry_mask(const Node& node) {
  return kind_of(node) == OpKind::kDataMovement || node.is_any({"Cast", "Trilu", "Clip"}) ||
         (kind_of(node) == OpKind::kArithmetic && is_data_input(node, 1));
}

// Whether a very negative input has no effect on the node's output.
bool drops_masked(const Node& node) {
  return node.is_any({"Softmax", "LogSoftmax", "Sigmoid", "Exp", "ReduceMax", "ReduceLogSumExp", "MaxPool",
                      "GlobalMaxPool", "TopK", "ArgMax"});
}

std::unordered_set<std::string> tensors_before_drop(const Links& links) {
  std::unordered_set<std::string> before_drop;
  for (const Node* node : links.nodes() | std::views::reverse) {
    const bool leads_there = can_carry_mask(*node) && before_drop.contains(node->outputs[0]);
    if (leads_there || drops_masked(*node)) before_drop.insert(node->inputs.begin(), node->inputs.end());
  }
  return before_drop;
}

// Puts how far each output's values lie apart, and then each F32 tensor's name and extent, over all samples.
void put_extents(const GraphContext& context, Message& result) {
  using Extents = std::vector<std::pair<std::string, ValueRange>>;
  const auto observe = [&](int64_t sample) {
    Extents extents;
    const auto watch = [&](const std::string& name, const Tensor& tensor) {
      if (tensor.is_f32()) extents.emplace_back(name, extent_of(tensor.values()));
    };
    std::vector<Tensor> outputs = context.run(sample, {.watch = watch});
    // Some models make NaN on purpose and then discard it, so only NaN in an output is an error.
    for (const Port& port : context.model.graph.outputs) {
      const auto has_nan = [](const auto& own) { return own.second.has_nan; };
      if (std::ranges::none_of(extents, [&](const auto& own) { return has_nan(own) && own.first == port.name; }))
        continue;
      throw Error({.file = context.model.file,
                   .place = std::ranges::find_if(extents, has_nan)->first,
                   .cause = fmt::format("the float model makes NaN here, and gives it out in \"{}\"", port.name),
                   .remedy = "remove this sample, or mend what made it"});
    }
    return std::pair(std::move(extents), std::move(outputs));
  };
  std::unordered_map<std::string, ValueRange> seen;
  std::vector<ValueRange> bounds(context.model.graph.outputs.size(), {HUGE_VALF, -HUGE_VALF});
  context.map_all("calibrating", observe, [&](const auto& observed) {
    for (const auto& [name, extent] : observed.first) seen[name] = hull(seen[name], extent);
    for (size_t i = 0; i < bounds.size(); ++i) {
      const Tensor& output = observed.second[i];
      if (!output.is_f32() || output.size() == 0) continue;
      const auto [low, high] = std::ranges::minmax(output.values());
      bounds[i] = hull(bounds[i], {low, high});
    }
  });
  result.put(mapped(bounds, [](const ValueRange& own) { return own.high - own.low; }));
  for (const auto& [name, extent] : seen) result.put(name, extent);
}

}  // namespace

GraphCalibration::GraphCalibration(const GraphContext& context)
    : context_(context), shape_tensors_(context.model, context.structure.links) {
  Message extents = context.log.recall("extents", [&](Message& result) { put_extents(context, result); });
  std::vector<float> output_spans;
  extents.take(output_spans);
  for (std::string name; !extents.is_empty(); extents.take(seen_[name])) extents.take(name);
  SplitRanges::Extents ranged;
  for (const auto& [name, value] : context.model.constants) {
    if (value.is_f32()) ranged[name] = extent_of(value.values());
    ConstantStore::limit_paging(value);
  }
  find_masks(ranged);
  find_exact();
  ranged.insert(seen_.begin(), seen_.end());
  std::erase_if(ranged, [&](const auto& own) { return has_no_range(own.first); });
  split_ranges_ = SplitRanges(context.structure, std::move(ranged), output_spans);
}

// The samples need not hold any padding, so a mask is also told by its fill value on its way to a Softmax or a maximum.
void GraphCalibration::find_masks(const SplitRanges::Extents& constants) {
  const Links& links = context_.structure.links;
  const std::unordered_set<std::string> before_drop = tensors_before_drop(links);
  std::unordered_set<std::string> masked;
  const auto judge = [&](const std::string& name, const ValueRange& extent, bool is_constant) {
    const bool is_zero = extent.low == extent.high;
    const bool is_fill = extent.low < kMaskFill || (is_zero && !is_constant);
    if (is_unbounded(extent) || (before_drop.contains(name) && is_fill)) masked.insert(name);
    if (is_zero && !is_constant) unquantizable_.insert(name);
  };
  for (const auto& [name, extent] : seen_) judge(name, extent, false);
  for (const auto& [name, extent] : constants) judge(name, extent, true);
  for (const Port& port : context_.model.graph.inputs) {
    if (masked.contains(port.name)) masks_.push_back(port.name);
  }
  for (const Node* node : links.nodes()) {
    const bool reads_mask =
        std::ranges::any_of(node->inputs, [&](const std::string& own) { return masked.contains(own); });
    for (const std::string& output : node->outputs) {
      if (reads_mask && can_carry_mask(*node) && before_drop.contains(output)) masked.insert(output);
      if (masked.contains(output)) masks_.push_back(output);
    }
  }
  unquantizable_.merge(masked);
}

void GraphCalibration::find_exact() {
  for (const Node* node : context_.structure.links.nodes()) {
    const bool looks_up = node->op.starts_with("Gather") && context_.model.constant(node->input(0)) != nullptr;
    if (looks_up || kind_of(*node) == OpKind::kMatrixProduct || !node->bodies.empty() || !node->domain.empty())
      continue;
    // The running sums of durations are positions, which grow with the input.
    const bool counts = node->is_any({"Ceil", "Floor", "Round"}) ||
                        (node->is_any({"CumSum", "ReduceSum"}) && shape_tensors_.contains(node->input(0)));
    const auto is_inexact = [&](const std::string& own) { return was_seen(own) && !is_exact(own); };
    if (!counts && std::ranges::any_of(node->inputs, is_inexact)) continue;
    exact_.insert(node->outputs.begin(), node->outputs.end());
  }
}

void GraphCalibration::add_histograms(const std::vector<std::string>& tensors) {
  std::unordered_map<std::string, std::mutex> wanted;
  for (const std::string& name : tensors) {
    if (was_seen(name) && histograms_.try_emplace(name, extent(name)).second) wanted[name];
  }
  if (wanted.empty()) return;
  const auto watch = [&](const std::string& name, const Tensor& tensor) {
    const auto found = wanted.find(name);
    if (found == wanted.end()) return;
    Histogram& total = histograms_.at(name);
    Histogram own;
    count_in_bins(tensor.values(), total.extent.low, total.extent.high, own.counts);
    const std::scoped_lock lock(found->second);
    std::ranges::transform(own.counts, total.counts, total.counts.begin(), std::plus());
  };
  const auto observe = [&](int64_t sample) { return context_.run(sample, {.watch = watch}); };
  Message counts = context_.log.recall("histograms", [&](Message& result) {
    context_.map_all("making histograms", observe, [](const auto&) {});
    for (const auto& [name, lock] : wanted) result.put(name, histograms_.at(name).counts);
  });
  for (std::string name; !counts.is_empty(); counts.take(histograms_.at(name).counts)) counts.take(name);
}

ValueRange GraphCalibration::range(const std::string& tensor, RangeRule rule, ElementType type) {
  const auto histogram = histograms_.find(tensor);
  if (histogram == histograms_.end()) return extent(tensor);
  const auto [known, is_new] = ranges_.try_emplace({tensor, rule, type});
  if (is_new) known->second = choose_range(rule, histogram->second, element_bits(type), is_signed(type));
  return known->second;
}

}  // namespace tare
