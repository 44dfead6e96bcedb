#include "graph/balancing.h"

#include <algorithm>
#include <numeric>

#include "graph/operators.h"
#include "graph/rounding.h"
#include "graph/simplify.h"
#include "methods/smoothing.h"

namespace tare {
namespace {

struct Junction {
  std::string tensor;
  std::vector<WeightedNode> linears;
  std::vector<Links::Use> residuals;  // Adds, which need it as it was.
  std::vector<Links::Use> absorbers;  // Constants whose channels can take the divisors. Empty if there are none.
  Channels inputs;
  std::vector<float> divisors;

  int64_t axis() const { return linears[0].input_axis(); }
  bool slides() const { return linears[0].weights.rank() > 2; }
};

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
    } else if (linear ? linear->output_axis() == axis && linear->has_plain_outputs()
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

std::optional<Junction> site_at(const Workbench& bench, const Placement& placement, const Node& maker,
                            const Balancing& how) {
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
  if (std::ranges::any_of(site.linears, differs) || !(site.slides() ? how.equalizes : how.smooths)) return std::nullopt;
  site.absorbers = find_absorbers(bench, site.tensor, site.axis(), site.linears[0].by_input_channel().shape[1]);
  // A Mul beside a convolution would keep it from running on integers.
  const bool takes_muls = site.axis() == 1 && kind_of(maker) == OpKind::kComputes;
  if (!takes_muls && (site.absorbers.empty() || !site.residuals.empty())) return std::nullopt;
  return site;
}

void survey(const Workbench& bench, std::vector<Junction>& sites) {
  std::unordered_map<std::string, size_t> by_tensor;
  for (size_t i = 0; i < sites.size(); ++i) by_tensor[sites[i].tensor] = i;
  Progress progress(bench.progress, "surveying channels", static_cast<double>(bench.samples.count()));
  const auto observe = [&](int64_t sample) {
    std::vector<Channels> seen(sites.size());
    const auto watch = [&](const std::string& name, const Tensor& tensor) {
      const auto found = by_tensor.find(name);
      if (found == by_tensor.end() || tensor.size() == 0) return;
      seen[found->second].add(as_matrix(channels_last(tensor, std::min(sites[found->second].axis(), tensor.rank()))));
    };
    bench.interpreter.run(bench.samples.read(sample), {.watch = watch});
    return seen;
  };
  bench.map(bench.all(), observe, [&](const std::vector<Channels>& seen) {
    for (size_t i = 0; i < sites.size(); ++i) sites[i].inputs.merge(seen[i]);
    progress.advance(1);
  });
  progress.finish();
}

std::vector<float> divisors_of(const Junction& site, const Balancing& how) {
  constexpr int64_t kSampleRows = 256;
  const int64_t channels = std::ssize(site.inputs.peaks);
  Channels weights;
  std::vector<float> sample;
  for (const WeightedNode& linear : site.linears) {
    const Tensor own = linear.by_input_channel();
    const ConstMatrix rows = as_matrix(own);
    weights.add(rows);
    for (const Range part : cut(rows.rows, divide_up(rows.rows, kSampleRows))) {
      sample.insert(sample.end(), rows.row(part.first), rows.row(part.first + 1));
    }
  }
  if (how.strength && !site.slides()) return smooth_quant_divisors(site.inputs, weights, *how.strength);
  std::vector<int64_t> sources(channels);
  std::iota(sources.begin(), sources.end(), 0);
  const Scheme scheme{.weights = kInt8Rows, .inputs = Format{.element = kInt8}};
  return choose_divisors(
      Smoothing::kSmoothQuant,
      {scheme, site.inputs, weights, {sample.data(), std::ssize(sample) / channels, channels}, sources});
}

class Editor {
 public:
  explicit Editor(OnnxModel& model) : model_(model), namer_(model) {
    for_each_graph(model.graph, [&](Graph& graph) {
      for (Node& node : graph.nodes) nodes_[node.name] = &node;
    });
  }

  void apply(const Junction& site) {
    std::vector<float> factors;
    factors.reserve(site.divisors.size());
    for (const float divisor : site.divisors) factors.push_back(1 / divisor);
    for (const WeightedNode& linear : site.linears) {
      Node& node = *nodes_.at(linear.node->name);
      replace(node.inputs[linear.weight_input], as_weighted(model_, node)->with_inputs_scaled(site.divisors));
    }
    for (const auto& [source, input] : site.absorbers) {
      Node& node = *nodes_.at(source->name);
      const std::optional<WeightedNode> linear = as_weighted(model_, node);
      if (linear && input == linear->weight_input) {
        replace(node.inputs[input], linear->with_outputs_scaled(factors));
        continue;
      }
      const Tensor vector = model_.constant(node.inputs[input])->clone();
      std::ranges::transform(vector.values(), factors, vector.values().begin(), std::multiplies());
      replace(node.inputs[input], vector);
    }
    if (site.absorbers.empty()) add_mul(site.tensor, factors, Helper::kDivides);
    if (site.residuals.empty()) return;
    const std::string restored = add_mul(site.tensor, site.divisors, Helper::kRestores);
    for (const auto& [source, input] : site.residuals) nodes_.at(source->name)->inputs[input] = restored;
  }

  void finish() {
    for_each_graph(model_.graph, [&](Graph& graph) {
      std::vector<Node> nodes;
      for (Node& node : graph.nodes) {
        const std::vector<Node>& added = added_[node.outputs[0]];
        if (!added.empty()) node.outputs[0] = added[0].inputs[0];
        nodes.push_back(std::move(node));
        nodes.insert(nodes.end(), added.begin(), added.end());
      }
      graph.nodes = std::move(nodes);
    });
    prune(model_);
  }

 private:
  // Under a new name, since other nodes may read the old one.
  void replace(std::string& input, Tensor value) { input = namer_.add(model_, input + "_balanced", std::move(value)); }

  std::string add_mul(const std::string& tensor, const std::vector<float>& factors, Helper helper) {
    const bool divides = helper == Helper::kDivides;
    const std::string other = namer_.fresh(tensor + (divides ? "_unbalanced" : "_restored"));
    const std::string vector = namer_.add(model_, other + "_factors", Tensor::floats({std::ssize(factors)}, factors));
    added_[tensor].push_back({.op = "Mul",
                              .inputs = {divides ? other : tensor, vector},
                              .outputs = {divides ? tensor : other},
                              .name = namer_.fresh(other + "_Mul"),
                              .helper = helper});
    return other;
  }

  OnnxModel& model_;
  Namer namer_;
  std::unordered_map<std::string, Node*> nodes_;
  std::unordered_map<std::string, std::vector<Node>> added_;  // By the tensor that they follow.
};

}  // namespace

Balanced balance(const Workbench& bench, const Placement& placement, const Balancing& how) {
  std::vector<Junction> sites;
  for (const Node* node : bench.structure.links.nodes()) {
    if (std::optional<Junction> site = site_at(bench, placement, *node, how)) sites.push_back(*std::move(site));
  }
  if (!sites.empty()) survey(bench, sites);
  Balanced result{bench.model};
  Editor editor(result.model);
  for (Junction& site : sites) {
    if (site.inputs.rows == 0) continue;
    site.divisors = divisors_of(site, how);
    editor.apply(site);
    ++(site.slides() ? result.equalized : result.smoothed);
  }
  editor.finish();
  return result;
}

}  // namespace tare
