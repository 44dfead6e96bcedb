// Rescales the channels of activations so that they quantize better, and folds the inverse into the weights. Before
// MatMul and Gemm this is SmoothQuant (Xiao et al., 2022, arXiv:2211.10438). Between convolutions it is the cross-layer
// equalization of Nagel et al. (see gptq.cc), with factors from the activations.
#include "graph/quantize/quantized_graph.h"

#include <algorithm>
#include <numeric>

#include "graph/onnx/simplify.h"
#include "graph/quantize/smoothing_sites.h"
#include "methods/smoothing.h"

namespace tare {
namespace {

using ChannelsByTensor = std::unordered_map<std::string, Channels>;

// `axes` has each tensor's channel axis, from the end.
ChannelsByTensor survey_channels(const GraphContext& context, const std::unordered_map<std::string, int64_t>& axes) {
  ChannelsByTensor total;
  const auto observe = [&](int64_t sample) {
    std::vector<std::pair<std::string, Channels>> seen;
    const auto watch = [&](const std::string& name, const Tensor& tensor) {
      if (!axes.contains(name) || tensor.size() == 0) return;
      seen.emplace_back(name, Channels())
          .second.add(as_matrix(channels_last(tensor, std::min(axes.at(name), tensor.rank()))));
    };
    context.run(sample, {.watch = watch});
    return seen;
  };
  std::unordered_set<std::string> ragged;  // These tensors' number of channels varies between samples.
  context.map_all("surveying channels", observe, [&](const auto& seen) {
    for (const auto& [name, own] : seen) {
      if (total[name].rows > 0 && total[name].peaks.size() != own.peaks.size()) ragged.insert(name);
      if (!ragged.contains(name)) total[name].merge(own);
    }
  });
  for (const std::string& name : ragged) total.erase(name);
  return total;
}

ChannelsByTensor channel_statistics(const GraphContext& context, const std::unordered_map<std::string, int64_t>& axes) {
  ChannelsByTensor all;
  if (axes.empty()) return all;
  Message logged = context.log.recall("channels", [&](Message& result) {
    for (const auto& [name, own] : survey_channels(context, axes))
      result.put(name, own.rows, own.peaks, own.highs, own.lows, own.values, own.magnitudes, own.squares);
  });
  for (std::string name; !logged.is_empty();) {
    logged.take(name);
    Channels& own = all[name];
    logged.take(own.rows, own.peaks, own.highs, own.lows, own.values, own.magnitudes, own.squares);
  }
  return all;
}

// A channel that is small in the samples may be large in other data, and must not be clipped then. So only the largest
// quarter of the channels count as outliers, and this returns the peak at that quartile.
float usual_peak(std::vector<float> peaks) {
  const auto at = peaks.begin() + (std::ssize(peaks) * 3 / 4);
  std::ranges::nth_element(peaks, at);
  return *at;
}

std::vector<float> divisors_of(const SmoothingSite& site, Channels inputs, std::optional<double> strength) {
  constexpr int64_t kSampleRows = 256;
  const int64_t channels = std::ssize(inputs.peaks);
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
  if (strength && !site.is_convolution()) return smooth_quant_divisors(inputs, weights, *strength);
  const float usual = usual_peak(inputs.peaks);
  for (float& peak : inputs.peaks) peak = std::max(peak, usual);
  std::vector<int64_t> sources(channels);
  std::iota(sources.begin(), sources.end(), 0);
  const Scheme scheme{.weights = kInt8Rows, .inputs = Format{.element = kInt8}};
  return choose_divisors(Smoothing::kSmoothQuant,
                         {scheme, inputs, weights, {sample.data(), std::ssize(sample) / channels, channels}, sources});
}

// Brings each outlier channel down to the usual peak, in every sum. Returns nothing if the sums differ in width.
std::vector<float> divisors_of(const ResidualStream& stream, const ChannelsByTensor& seen) {
  std::vector<float> divisors;
  for (const std::string& sum : stream.sums) {
    if (!seen.contains(sum)) return {};
    const std::vector<float>& peaks = seen.at(sum).peaks;
    if (divisors.empty()) divisors.assign(peaks.size(), 1);
    if (divisors.size() != peaks.size()) return {};
    const float usual = usual_peak(peaks);
    for (size_t i = 0; usual > 0 && i < peaks.size(); ++i) divisors[i] = std::max(divisors[i], peaks[i] / usual);
  }
  return divisors;
}

std::vector<float> inverses(std::vector<float> values) {
  for (float& value : values) value = 1 / value;
  return values;
}

class Editor {
 public:
  Editor(OnnxModel& model, const Structure& source) : model_(model), source_(source), namer_(model) {
    for_each_graph(model.graph, [&](Graph& graph) {
      for (Node& node : graph.nodes) nodes_[node.name] = &node;
    });
  }

  void apply(const SmoothingSite& site, const std::vector<float>& divisors) {
    for (const WeightedNode& linear : site.linears) {
      Node& node = *nodes_.at(linear.node->name);
      replace(node.inputs[linear.weight_input], as_weighted(model_, node)->with_inputs_scaled(divisors));
    }
    absorb(site.absorbers, inverses(divisors));
    if (site.absorbers.empty()) after_[site.tensor] = inverses(divisors);
    for (const Links::Use& use : site.residuals) scale_input(use, divisors);
  }

  void apply(const ResidualStream& stream, const std::vector<float>& divisors) {
    for (const auto& [use, absorbers] : stream.operands) {
      absorb(absorbers, inverses(divisors));
      if (absorbers.empty()) scale_input(use, inverses(divisors));
    }
    for (const std::string& sum : stream.sums) {
      for (const Links::Use& use : source_.links.uses(sum)) {
        if (normalizes(source_, *use.node)) scale_input(use, divisors);
      }
    }
  }

  void finish() {
    for_each_graph(model_.graph, [&](Graph& graph) {
      std::vector<Node> nodes;
      std::map<std::pair<std::string, std::vector<float>>, std::string> scaled;
      for (Node& node : graph.nodes) {
        for (const auto& [input, factors] : before_[node.name]) {
          std::string& name = scaled[{node.inputs[input], factors}];
          if (name.empty()) {
            name = namer_.fresh(node.inputs[input] + "_rescaled");
            nodes.push_back(mul(node.inputs[input], factors, name, SmoothingRole::kRestores));
          }
          node.inputs[input] = name;
        }
        const std::string output = node.outputs[0];
        nodes.push_back(std::move(node));
        if (!after_.contains(output)) continue;
        const std::string raw = nodes.back().outputs[0] = namer_.fresh(output + "_unbalanced");
        nodes.push_back(mul(raw, after_[output], output, SmoothingRole::kDivides));
      }
      graph.nodes = std::move(nodes);
    });
    prune(model_);
  }

 private:
  // The value gets a new name, since other nodes may read the old one.
  void replace(std::string& input, Tensor value) { input = namer_.add(model_, input + "_balanced", std::move(value)); }

  void absorb(const std::vector<Links::Use>& absorbers, const std::vector<float>& factors) {
    for (const auto& [source, input] : absorbers) {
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
  }

  void scale_input(const Links::Use& use, const std::vector<float>& factors) {
    std::vector<float>& all = before_[use.node->name][use.input];
    all.resize(factors.size(), all.empty() ? 1 : all[0]);
    std::ranges::transform(all, factors, all.begin(), std::multiplies());
  }

  Node mul(const std::string& input, const std::vector<float>& factors, const std::string& output,
           SmoothingRole smoothing_role) {
    return {.op = "Mul",
            .inputs = {input, namer_.add(model_, output + "_factors", Tensor::floats({std::ssize(factors)}, factors))},
            .outputs = {output},
            .name = namer_.fresh(output + "_Mul"),
            .smoothing_role = smoothing_role};
  }

  OnnxModel& model_;
  const Structure& source_;
  Namer namer_;
  std::unordered_map<std::string, Node*> nodes_;
  std::unordered_map<std::string, std::map<size_t, std::vector<float>>> before_;  // The keys are a node and its input.
  std::unordered_map<std::string, std::vector<float>> after_;                     // The key is a tensor.
};

}  // namespace

SmoothedGraph smooth_graph(const GraphContext& context, const Placement& placement, const GraphRecipe& recipe) {
  std::vector<SmoothingSite> sites =
      find_smoothing_sites(context, placement, recipe.has(kSmoothing), recipe.has(kEqualization));
  // Unasked, smoothing adds no Mul. Nor does it move error into the weights from activations of 16 bits.
  std::erase_if(sites, [&](const SmoothingSite& own) {
    const WeightedNode& linear = own.linears[0];
    return !recipe.is_asked(kSmoothing) && !own.is_convolution() &&
           (own.absorbers.empty() || !own.residuals.empty() ||
            element_bits(placement.read_type(*linear.node, linear.data_input())) > 8);
  });
  const std::vector<ResidualStream> streams =
      recipe.has(kResidualSmoothing) ? find_residual_streams(context, placement) : std::vector<ResidualStream>();
  std::unordered_map<std::string, int64_t> axes;
  for (const SmoothingSite& own : sites) axes[own.tensor] = own.axis();
  for (const ResidualStream& own : streams) {
    for (const std::string& sum : own.sums) axes[sum] = 1;
  }
  const ChannelsByTensor seen = channel_statistics(context, axes);
  SmoothedGraph result{context.model};
  Editor editor(result.model, context.structure);
  for (const SmoothingSite& own : sites) {
    if (!seen.contains(own.tensor)) continue;
    editor.apply(own, divisors_of(own, seen.at(own.tensor), recipe.smoothing_strength));
    ++(own.is_convolution() ? result.counts.equalized : result.counts.smoothed);
  }
  for (const ResidualStream& own : streams) {
    const std::vector<float> divisors = divisors_of(own, seen);
    if (divisors.empty()) continue;
    editor.apply(own, divisors);
    ++result.counts.streams;
  }
  editor.finish();
  return result;
}

}  // namespace tare
