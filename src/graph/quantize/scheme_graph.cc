// Quantizes a graph that has no config. Every choice is made on the samples that are held back.
#include "graph/quantize/quantized_graph.h"

#include <fmt/format.h>

#include <algorithm>

namespace tare {
namespace {

constexpr int64_t kRankingSamples = 4;
// No time is spent on raising the outputs' cosine above this.
constexpr double kCloseCosine = 0.997;

}  // namespace

QuantizedGraph::QuantizedGraph(OnnxModel floats, const GraphScheme& scheme, const GraphRecipe& recipe,
                               const GraphResources& resources)
    : model(std::move(floats)), runner(model) {
  std::optional<LayerForms> chosen;
  calibrate_and_smooth(true, recipe, resources,
                       [&] { return chosen.emplace(context->structure, scheme, &context->shapes).precisions(); });
  const LayerForms& forms = chosen.value();  // NOLINT(*-optional-access): that call has set it.
  Rounder rounder(*context, *calibration, {recipe.has(kWeightScales)});
  const std::vector<int64_t> judged = resources.samples.held_back();
  const OutputComparer judge(*context, judged);
  choose_ranges(recipe, rounder, judge);

  const auto cosine = [&](const OutputComparer& by, const Precisions& precisions) {
    return min_cosine(by.measure(rounder.round({*context, *calibration, precisions}, ranges)));
  };
  // Static scales clip what the samples did not show, and save little time, so they must win clearly.
  const bool has_choice = std::ranges::count(forms.precisions(), LinearKernel::kDynamic, &Precision::kernel) > 0;
  const bool all_static =
      has_choice && 1 - cosine(judge, forms.precisions({}, true)) < kClearWin * (1 - cosine(judge, forms.precisions()));
  const auto cosine_with = [&](const OutputComparer& by, const Raised& raised) {
    return cosine(by, forms.precisions(raised, all_static));
  };
  const auto finish = [&](const Raised& raised) {
    promotion = {ElementType::kF32, raised.layers};
    placement.emplace(*context, *calibration, forms.precisions(raised, all_static));
    round_and_solve(recipe, rounder, judge);
  };
  finish({});
  const double solved = min_cosine(cosines);
  if (scheme.blocks || cosines.means.empty()) return;
  for (const Raised& cheap : forms.cheap_raises()) {
    const double cosine_before = min_cosine(cosines);
    if (cosine_before >= kCloseCosine) return;
    const auto before = std::tuple(promotion, rounding, gptq, cosines);
    finish(cheap);
    if (1 - min_cosine(cosines) < kClearWin * (1 - cosine_before)) continue;
    std::tie(promotion, rounding, gptq, cosines) = before;
    placement.emplace(*context, *calibration, forms.precisions({promotion.layers}, all_static));
  }
  if (min_cosine(cosines) >= recipe.target_cosine) return;

  // The search rounds to nearest, so its target allows for what the solver has just gained.
  const double gain = std::max(1.0, (1 - cosine_with(judge, {})) / (1 - solved));
  const double target = 1 - ((1 - recipe.target_cosine) * gain);
  Raised raised = forms.all_raised(cosine_with(judge, forms.all_raised(true)) >= target);
  const OutputComparer ranker(*context,
                              {judged.begin(), judged.begin() + std::min(std::ssize(judged), kRankingSamples)});
  const auto cosine_of = [&](const OutputComparer& by, const auto& layers) {
    return cosine_with(by, {layers, raised.keeps_codes});
  };
  raised.layers = fewest_to_raise(raised.layers, cosine_of, ranker, judge, target, context->progress);
  if (!raised.keeps_codes && !raised.layers.empty() && raised.layers == forms.all_raised(false).layers) {
    throw Error({.file = model.file,
                 .cause = fmt::format("with any layer in 8 bits, an output's cosine is below {}", recipe.target_cosine),
                 .remedy = "try --algo W8A16 --group-size 16, or 16 bits through `tare build`"});
  }
  finish(raised);
}

}  // namespace tare
