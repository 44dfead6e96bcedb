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
    return fidelity(by.measure(rounder.round({*context, *calibration, precisions}, ranges)));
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
  const double solved = fidelity(cosines);
  if (scheme.blocks || cosines.means.empty()) return;
  for (const Raised& cheap : forms.cheap_raises()) {
    const double cosine_before = fidelity(cosines);
    if (cosine_before >= kCloseCosine) return;
    const auto before = std::tuple(promotion, rounding, gptq, cosines);
    finish(cheap);
    if (1 - fidelity(cosines) < kClearWin * (1 - cosine_before)) continue;
    std::tie(promotion, rounding, gptq, cosines) = before;
    placement.emplace(*context, *calibration, forms.precisions({promotion.layers}, all_static));
  }
  if (fidelity(cosines) >= recipe.target_cosine) return;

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
  const bool keeps_nothing =
      !raised.keeps_codes && !raised.layers.empty() && raised.layers == forms.all_raised(false).layers;
  // The solver may yet reach with INT8 weights what rounding to nearest does not.
  finish(keeps_nothing ? forms.all_raised(true) : raised);
  if (!keeps_nothing || fidelity(cosines) >= recipe.target_cosine) return;
  throw Error({.file = model.file,
               .cause = fmt::format("even with only the weights in 8 bits, the outputs' fidelity is {:.4f}, below {}",
                                    fidelity(cosines), recipe.target_cosine),
               .remedy = "--algo W8A16 writes such a model whatever its error; or try 16 bits through `tare build`"});
}

}  // namespace tare
