#include "graph/quantize/junctions.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "graph/onnx/operators.h"

namespace tare {
namespace {

std::vector<Links::Use> find_absorbers(const Workbench& bench, std::string tensor, int64_t axis, int64_t channels) {
  const auto is_vector = [&](const std::string& name) {
    const Tensor* own = bench.model.float_constant(name);
    return own != nullptr && own->size() == channels && own->rank() > 0 && own->shape.back() == channels;
  };
  std::vector<Links::Use> found;
  while (const Node* node = bench.structure.links.producer(tensor)) {
    const std::optional<WeightedNode> linear = as_weighted(bench.model, *node);
    const std::optional<size_t> side = constant_side(bench.model, *node);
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
    if (bench.structure.links.only_reader(tensor) == nullptr) break;
  }
  return {};
}

std::optional<Junction> site_at(const Workbench& bench, const Placement& placement, const Node& maker) {
  const Links& links = bench.structure.links;
  Junction site{maker.outputs[0]};
  for (const Links::Use& use : links.uses(site.tensor)) {
    const std::optional<WeightedNode> linear = as_weighted(bench.model, *use.node);
    if (&links.home(*use.node) != &links.home(maker)) return std::nullopt;
    if (linear && linear->has_rows() && use.input == linear->data_input() &&
        placement.read_type(*use.node, use.input) != ElementType::kF32) {
      site.linears.push_back(*linear);
    } else if (use.node->is("Add")) {
      site.residuals.push_back(use);
    } else if (!use.node->is("Shape")) {
      return std::nullopt;
    }
  }
  if (site.linears.empty() || links.is_output(site.tensor)) return std::nullopt;
  const auto differs = [&](const WeightedNode& own) {
    return own.input_axis() != site.axis() || (own.weights.rank() > 2) != site.slides();
  };
  if (std::ranges::any_of(site.linears, differs)) return std::nullopt;
  site.absorbers = find_absorbers(bench, site.tensor, site.axis(), site.linears[0].by_input_channel().shape[1]);
  // A Mul beside a convolution would keep it from running on integers.
  const bool takes_muls = site.axis() == 1 && kind_of(maker) == OpKind::kComputes;
  if (!takes_muls && (site.absorbers.empty() || !site.residuals.empty())) return std::nullopt;
  return site;
}

void add_operands(const Workbench& bench, ResidualStream& stream) {
  const Structure& structure = bench.structure;
  const std::unordered_set<std::string> sums(stream.sums.begin(), stream.sums.end());
  const int64_t channels = bench.shapes.at(stream.sums[0]).back();
  for (const std::string& sum : stream.sums) {
    const Node* add = structure.links.producer(sum);
    for (size_t i = 0; i < add->inputs.size(); ++i) {
      const std::string& name = add->inputs[i];
      if (sums.contains(name)) continue;
      const bool is_own = structure.links.only_reader(name) == add && bench.shapes.contains(name) &&
                          !bench.shapes.at(name).empty() && bench.shapes.at(name).back() == channels;
      stream.operands.push_back(
          {{add, i}, is_own ? find_absorbers(bench, name, 1, channels) : std::vector<Links::Use>()});
    }
  }
}

}  // namespace

std::vector<Junction> find_junctions(const Workbench& bench, const Placement& placement, bool of_matrices,
                                     bool of_convolutions) {
  std::vector<Junction> junctions;
  for (const Node* node : bench.structure.links.nodes()) {
    std::optional<Junction> own = site_at(bench, placement, *node);
    if (own && (own->slides() ? of_convolutions : of_matrices)) junctions.push_back(*std::move(own));
  }
  return junctions;
}

bool normalizes(const Structure& structure, const Node& node) {
  const std::string& op = structure.layers()[structure.layer_of(node)].names[0];
  return op == "LayerNormalization" || op == "RMSNormalization";
}

std::vector<ResidualStream> find_streams(const Workbench& bench, const Placement& placement) {
  const Structure& structure = bench.structure;
  std::vector<ResidualStream> streams;
  std::unordered_map<const Node*, size_t> stream_of;
  for (const Node* node : structure.links.nodes() | std::views::reverse) {
    const std::string& sum = node->outputs[0];
    if (!node->is("Add") || structure.layers()[structure.layer_of(*node)].nodes.size() > 1) continue;
    if (placement.node_type(*node) == ElementType::kF32 || structure.links.is_output(sum)) continue;
    if (!bench.shapes.contains(sum) || bench.shapes.at(sum).empty() || bench.shapes.at(sum).back() < 2) continue;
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
  for (ResidualStream& stream : streams) add_operands(bench, stream);
  return streams;
}

}  // namespace tare
