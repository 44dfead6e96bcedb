#include "graph/quantize/smoothing_sites.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/onnx/operators.h"

namespace tare {
namespace {

std::vector<Links::Use> find_absorbers(const GraphContext& context, std::string tensor, int64_t axis,
                                       int64_t channels) {
  const auto is_vector = [&](const std::string& name) {
    const Tensor* own = context.model.float_constant(name);
    return own != nullptr && own->size() == channels && own->rank() > 0 && own->shape.back() == channels;
  };
  std::vector<Links::Use> found;
  while (const Node* node = context.structure.links.producer(tensor)) {
    const std::optional<WeightedNode> linear = as_weighted(context.model, *node);
    const std::optional<size_t> side = constant_side(context.model, *node);
    const bool by_vector = axis == 1 && side && is_vector(node->inputs[*side]);
    if (by_vector && (node->is("Add") || node->is("Mul"))) {
      found.push_back({node, *side});
      if (node->is("Mul")) return found;
    } else if (linear ? linear->output_axis() == axis && linear->outputs == channels && linear->has_plain_outputs()
                      : node->is("LayerNormalization") && axis == 1 && is_vector(node->input(1))) {
      found.push_back({node, linear ? linear->weight_input : 1});
      if (node->input(2).empty()) return found;
      found.push_back({node, 2});
      return is_vector(node->input(2)) ? found : std::vector<Links::Use>();
    } else if (!node->is("Relu") && !node->is("LeakyRelu") && (!node->is("MaxPool") || axis == 1)) {
      break;
    }
    tensor = node->inputs[by_vector ? 1 - *side : 0];
    if (context.structure.links.only_reader(tensor) == nullptr) break;
  }
  return {};
}

std::optional<SmoothingSite> site_at(const GraphContext& context, const Placement& placement, const Node& maker) {
  const Links& links = context.structure.links;
  SmoothingSite site{maker.outputs[0]};
  for (const Links::Use& use : links.uses(site.tensor)) {
    const std::optional<WeightedNode> linear = as_weighted(context.model, *use.node);
    if (&links.home(*use.node) != &links.home(maker)) return std::nullopt;
    const Precision& asked = placement.precision_of(*use.node);
    const bool is_rounded =
        asked.kernel == LinearKernel::kDynamic || placement.read_type(*use.node, use.input) != ElementType::kF32;
    if (linear && linear->has_rows() && use.input == linear->data_input() && is_rounded && !asked.shared) {
      site.linears.push_back(*linear);
    } else if (use.node->is("Add")) {
      site.residuals.push_back(use);
    } else if (!use.node->is("Shape")) {
      return std::nullopt;
    }
  }
  if (site.linears.empty() || links.is_output(site.tensor)) return std::nullopt;
  const auto differs = [&](const WeightedNode& own) {
    return own.input_axis() != site.axis() || (own.weights.rank() > 2) != site.is_convolution();
  };
  if (std::ranges::any_of(site.linears, differs)) return std::nullopt;
  site.absorbers = find_absorbers(context, site.tensor, site.axis(), site.linears[0].by_input_channel().shape[1]);
  // A Mul beside a convolution would keep it from running on integers.
  const bool takes_muls = site.axis() == 1 && kind_of(maker) == OpKind::kArithmetic;
  if (!takes_muls && (site.absorbers.empty() || !site.residuals.empty())) return std::nullopt;
  return site;
}

void add_operands(const GraphContext& context, ResidualStream& stream) {
  const Structure& structure = context.structure;
  const std::unordered_set<std::string> sums(stream.sums.begin(), stream.sums.end());
  const int64_t channels = context.shapes.at(stream.sums[0]).back();
  for (const std::string& sum : stream.sums) {
    const Node* add = structure.links.producer(sum);
    for (size_t i = 0; i < add->inputs.size(); ++i) {
      const std::string& name = add->inputs[i];
      if (sums.contains(name)) continue;
      const bool is_own = structure.links.only_reader(name) == add && context.shapes.contains(name) &&
                          !context.shapes.at(name).empty() && context.shapes.at(name).back() == channels;
      stream.operands.push_back(
          {{add, i}, is_own ? find_absorbers(context, name, 1, channels) : std::vector<Links::Use>()});
    }
  }
}

}  // namespace

std::vector<SmoothingSite> find_smoothing_sites(const GraphContext& context, const Placement& placement,
                                                bool of_matrices, bool of_convolutions) {
  std::vector<SmoothingSite> sites;
  for (const Node* node : context.structure.links.nodes()) {
    std::optional<SmoothingSite> own = site_at(context, placement, *node);
    if (own && (own->is_convolution() ? of_convolutions : of_matrices)) sites.push_back(*std::move(own));
  }
  return sites;
}

bool normalizes(const Structure& structure, const Node& node) {
  const std::string& op = structure.layers()[structure.layer_of(node)].names[0];
  return op == "LayerNormalization" || op == "RMSNormalization";
}

std::vector<ResidualStream> find_residual_streams(const GraphContext& context, const Placement& placement) {
  const Structure& structure = context.structure;
  std::vector<ResidualStream> streams;
  std::unordered_map<const Node*, size_t> stream_of;
  for (const Node* node : structure.links.nodes() | std::views::reverse) {
    const std::string& sum = node->outputs[0];
    if (!node->is("Add") || structure.layers()[structure.layer_of(*node)].nodes.size() > 1) continue;
    if (placement.node_type(*node) == ElementType::kF32 || structure.links.is_output(sum)) continue;
    if (!context.shapes.contains(sum) || context.shapes.at(sum).empty() || context.shapes.at(sum).back() < 2) continue;
    size_t index = streams.size();
    const auto fits = [&](const Links::Use& use) {
      if (&structure.links.home(*use.node) != &structure.links.home(*node)) return false;
      const auto later = stream_of.find(use.node);
      if (later == stream_of.end())
        return use.node->is("Shape") || ((use.input == 0 || use.node->is("Mul")) && normalizes(structure, *use.node));
      return std::exchange(index, later->second) == streams.size();
    };
    if (!std::ranges::all_of(structure.links.uses(sum), fits)) continue;
    if (index == streams.size()) streams.emplace_back();
    streams[stream_of[node] = index].sums.push_back(sum);
  }
  for (ResidualStream& stream : streams) add_operands(context, stream);
  return streams;
}

}  // namespace tare
