#include "graph/quantize/scheme.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "base/option_errors.h"
#include "graph/onnx/operators.h"
#include "graph/quantize/calibration.h"

namespace tare {
namespace {

constexpr Precision kInFloats{.data = ElementType::kF32, .weights = ElementType::kF32};
// Fewer weights than this save no bytes or time to speak of.
constexpr int64_t kFewestWeights = 1024;
// These are shares of all the weights' multiplications. The cheapest MatMuls compute in floats up to the first. So do
// the convolutions if together they stay below the second, as a transformer's stem does.
constexpr double kCheapShare = 0.01;
constexpr double kStemShare = 0.1;

bool is_selected(const Node& node, const std::string& glob) {
  return node.op == glob || node.name == glob || ::fnmatch(glob.c_str(), node.name.c_str(), 0) == 0;
}

Precision with_kernel(LinearKernel kernel) {
  Precision precision = kInFloats;
  precision.kernel = kernel;
  return precision;
}

bool is_static(const Precision& precision) { return precision.data != ElementType::kF32; }

Precision form_of(const WeightedNode& linear, const GraphScheme& scheme, bool has_data) {
  const Node& node = *linear.node;
  if (node.is("Conv") && has_data && !scheme.blocks) return {};
  if (linear.weights.size() < kFewestWeights) return kInFloats;
  if (!node.is("MatMul") || linear.weight_input != 1) return with_kernel(LinearKernel::kFloats);
  if (!scheme.blocks) return with_kernel(LinearKernel::kDynamic);
  Precision precision = with_kernel(LinearKernel::kBlocks);
  for (precision.blocks = *scheme.blocks; precision.blocks.block >= kShortestBlock; precision.blocks.block /= 2) {
    if (linear.columns() % precision.blocks.block == 0) return precision;
  }
  return with_kernel(LinearKernel::kFloats);
}

// Features that nothing has normalized, such as a table's columns, can differ widely in range. Their weights then do
// too.
bool reads_raw_features(const Links& links, const WeightedNode& linear) {
  const Node* maker = links.producer(linear.node->inputs[linear.data_input()]);
  while (maker != nullptr && (maker->is("Cast") || kind_of(*maker) == OpKind::kDataMovement) && !maker->is("Gather"))
    maker = links.producer(maker->input(0));
  return maker == nullptr && linear.has_rows() && linear.has_uneven_inputs();
}

// Whether ONNX Runtime can run the node on the codes that static layers write and read.
bool runs_on_codes(const Node& node) {
  return kind_of(node) == OpKind::kDataMovement || node.is_any({"Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid",
                                                                "AveragePool", "GlobalAveragePool", "Resize"});
}

std::optional<WeightedNode> as_table(const OnnxModel& model, const Node& node) {
  constexpr int64_t kNarrowestRow = 32;  // Narrower rows hold coordinates and the like, whose columns differ in range.
  const Tensor* table =
      node.is("Gather") && node.get<int64_t>("axis", 0) == 0 ? model.float_constant(node.input(0)) : nullptr;
  if (table == nullptr || table->rank() != 2 || table->shape[1] < kNarrowestRow) return std::nullopt;
  return WeightedNode{&node, *table, 0, 0, table->shape[0], 1};
}

}  // namespace

std::optional<WeightedNode> weights_of(const OnnxModel& model, const Node& node) {
  return node.is("Gather") ? as_table(model, node) : as_weighted(model, node);
}

void check_exclusions(const GraphScheme& scheme, const OnnxModel& model) {
  for (const std::string& glob : scheme.exclude) {
    if (!has_node(model.graph, [&](const Node& node) { return is_selected(node, glob); })) {
      refuse_option("--exclude", fmt::format("\"{}\" matches no node", glob),
                    "give a node's name, a glob such as '*/classifier/*', or an op type");
    }
  }
}

LayerForms::LayerForms(const Structure& structure, const GraphScheme& scheme, const Shapes* shapes)
    : structure_(structure), shapes_(shapes), forms_(structure.layers().size(), kInFloats), is_kept_(forms_.size()) {
  const ShapeTensors steering(structure.model, structure.links);
  std::map<size_t, WeightedNode> weights;
  for (size_t layer = 0; layer < forms_.size(); ++layer) {
    const Node& node = node_of(layer);
    is_kept_[layer] = std::ranges::any_of(scheme.exclude, [&](const auto& glob) { return is_selected(node, glob); });
    if (is_kept_[layer] || steering.keeps_float(node)) continue;
    if (const std::optional<WeightedNode> linear = as_weighted(structure.model, node)) {
      if (reads_raw_features(structure.links, *linear)) continue;
      forms_[layer] = form_of(*linear, scheme, is_reached(node));
      weights.emplace(layer, *linear);
    } else if (const std::optional<WeightedNode> table = as_table(structure.model, node)) {
      const ValueRange extent = extent_of(table->weights.values());
      if (table->weights.size() < 16 * kFewestWeights || is_unbounded(extent) || extent.low < kMaskFill) continue;
      forms_[layer] = with_kernel(LinearKernel::kTable);
      weights.emplace(layer, *table);
    }
  }
  mark_shared(weights);
  spare_cheap_layers(weights);
}

// A head that shares the embedding's codes cannot be smoothed, and its inputs have the largest outliers of all.
void LayerForms::mark_shared(const std::map<size_t, WeightedNode>& weights) {
  std::unordered_map<std::string, std::vector<size_t>> users;
  for (const auto& [layer, linear] : weights)
    users[fingerprint_of(linear.matrix()) + (forms_[layer].kernel == LinearKernel::kBlocks ? "blocks" : "")].push_back(
        layer);
  for (const std::vector<size_t>& layers : std::views::values(users)) {
    const bool has_table =
        std::ranges::any_of(layers, [&](size_t layer) { return forms_[layer].kernel == LinearKernel::kTable; });
    for (const size_t layer : layers) {
      forms_[layer].shared = layers.size() > 1;
      if (has_table && forms_[layer].kernel == LinearKernel::kDynamic) forms_[layer].kernel = LinearKernel::kFloats;
    }
  }
}

void LayerForms::spare_cheap_layers(const std::map<size_t, WeightedNode>& weights) {
  std::multimap<double, size_t> dynamic;
  double convolving = 0;
  double all = 0;
  for (const auto& [layer, linear] : weights) {
    if (!is_reached(*linear.node) || forms_[layer].kernel == LinearKernel::kTable) continue;
    const auto outputs = static_cast<double>(element_count(shapes_->at(linear.node->outputs[0])));
    const double cost = outputs * static_cast<double>(linear.columns());
    all += shares_[layer] = cost;
    convolving += is_static(forms_[layer]) ? cost : 0;
    if (forms_[layer].kernel == LinearKernel::kDynamic) dynamic.emplace(cost, layer);
  }
  std::vector<size_t> cheap;
  for (double sum = 0; const auto& [cost, layer] : dynamic) {
    if (sum += cost; sum <= kCheapShare * all) cheap.push_back(layer);
  }
  for (size_t layer = 0; layer < forms_.size() && convolving < kStemShare * all; ++layer) {
    if (is_static(forms_[layer])) cheap.push_back(layer);
  }
  for (const size_t layer : cheap) forms_[layer].raise();
  for (auto& [layer, share] : shares_) share /= std::max(all, 1.0);
}

// The first set has the two ends of the static layers. One in between would still have its input and output rounded.
// The second adds the MatMuls, if they are a small part of the work.
std::vector<Raised> LayerForms::cheap_raises() const {
  constexpr double kHeadShare = 0.25;
  Raised ends;
  const auto take = [&](const auto& shares, double left) {
    for (const auto& [layer, share] : shares) {
      if (!is_static(forms_[layer])) continue;
      if (left -= share; left < 0) return;
      if (!contains(ends.layers, layer)) ends.layers.push_back(layer);
    }
  };
  take(shares_, kStemShare);
  take(shares_ | std::views::reverse, kCheapShare);
  Raised with_head = ends;
  double head = 0;
  for (const auto& [layer, share] : shares_) {
    if (forms_[layer].kernel != LinearKernel::kDynamic) continue;
    with_head.layers.push_back(layer);
    head += share;
  }
  std::vector<Raised> sets;
  if (!ends.layers.empty()) sets.push_back(ends);
  if (head > 0 && head <= kHeadShare) sets.push_back(with_head);
  return sets;
}

Raised LayerForms::all_raised(bool keeps_codes) const {
  Raised all{.keeps_codes = keeps_codes};
  for (size_t layer = 0; layer < forms_.size(); ++layer) {
    const LinearKernel kernel = forms_[layer].kernel;
    if (is_static(forms_[layer]) || (keeps_codes ? kernel == LinearKernel::kDynamic : kernel != LinearKernel::kQdq))
      all.layers.push_back(layer);
  }
  return all;
}

// What lies between two static layers runs on codes too, and so does a Relu or a Clip that is fused into one.
void LayerForms::join_static_layers(Precisions& precisions) const {
  const Links& links = structure_.links;
  const auto is_given = [&](const Node* node) { return is_static(precisions[structure_.layer_of(*node)]); };
  const auto may_join = [&](const Node* node) {
    const size_t layer = structure_.layer_of(*node);
    return !is_kept_[layer] && runs_on_codes(node_of(layer));
  };
  std::unordered_set<std::string> after;
  for (const Node* node : links.nodes()) {
    const bool follows = std::ranges::any_of(node->inputs, [&](const std::string& own) { return after.contains(own); });
    if (is_given(node) || (follows && may_join(node))) after.insert(node->outputs.begin(), node->outputs.end());
  }
  std::unordered_set<std::string> before;
  std::vector<size_t> joined;
  for (const Node* node : links.nodes() | std::views::reverse) {
    const bool leads = std::ranges::any_of(node->outputs, [&](const std::string& own) { return before.contains(own); });
    const Node* maker = links.producer(node->input(0));
    const bool is_fused = node->is_any({"Relu", "Clip"}) && maker != nullptr && is_given(maker);
    const bool joins = may_join(node) && after.contains(node->outputs[0]) && (leads || is_fused);
    if (joins) joined.push_back(structure_.layer_of(*node));
    if (is_given(node) || (joins && leads)) before.insert(node->inputs.begin(), node->inputs.end());
    before.erase("");
  }
  for (const size_t layer : joined) precisions[layer] = {};
}

Precisions LayerForms::precisions(const Raised& raised, bool all_static) const {
  Precisions precisions = forms_;
  for (const size_t layer : raised.layers) {
    precisions[layer].raise();
    if (!raised.keeps_codes) precisions[layer] = kInFloats;
  }
  for (size_t layer = 0; all_static && layer < precisions.size(); ++layer) {
    Precision& own = precisions[layer];
    if (own.kernel == LinearKernel::kDynamic && !own.shared && is_reached(node_of(layer))) own = {};
  }
  join_static_layers(precisions);
  return precisions;
}

}  // namespace tare
