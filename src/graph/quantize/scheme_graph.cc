// Quantizes a graph that has no config. Every choice is made on the samples that are held back.
#include "graph/quantize/quantized_graph.h"

#include <algorithm>

namespace tare {
namespace {

// Raising layers costs time, so it stops within this factor of the error that the weights' rounding makes alone.
constexpr double kNearWeightsAlone = 2;
constexpr int64_t kRankingSamples = 4;

}  // namespace

QuantizedGraph::QuantizedGraph(OnnxModel floats, const GraphScheme& scheme, const GraphRecipe& recipe,
                               const GraphResources& resources)
    : model(std::move(floats)), runner(model) {
  std::optional<LayerForms> chosen;
  calibrate_and_smooth(true, recipe, resources,
                       [&] { return chosen.emplace(context->structure, scheme, &context->shapes).precisions(); });
  const LayerForms& forms = chosen.value();  // NOLINT(*-optional-access): that call has set it.
  Rounder rounder(*context, *calibration, {recipe.weight_scales});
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
  const auto precisions = [&](const std::vector<size_t>& raised) { return forms.precisions(raised, all_static); };
  const auto finish = [&] {
    placement.emplace(*context, *calibration, precisions(promotion.layers));
    round_and_solve(recipe, rounder, judge);
  };
  finish();

  const std::vector<size_t> all = forms.integer_layers();
  if (all.empty() || cosines.means.empty() || min_cosine(cosines) >= recipe.target_cosine) return;
  // The search rounds to nearest, so its target allows for what the solver has just gained.
  const double nearest = 1 - cosine(judge, precisions({}));
  const double allowed = std::max((1 - recipe.target_cosine) * std::max(1.0, nearest / (1 - min_cosine(cosines))),
                                  kNearWeightsAlone * (1 - cosine(judge, precisions(all))));
  if (nearest <= allowed) return;
  const OutputComparer ranker(*context,
                              {judged.begin(), judged.begin() + std::min(std::ssize(judged), kRankingSamples)});
  promotion = {ElementType::kF32,
               fewest_to_raise(
                   all, [&](const OutputComparer& by, const auto& raised) { return cosine(by, precisions(raised)); },
                   ranker, judge, 1 - allowed, context->progress)};
  finish();
}

}  // namespace tare
