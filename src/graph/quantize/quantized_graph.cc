#include "graph/quantize/quantized_graph.h"

#include <cmath>

namespace tare {
namespace {

// Outputs are compared on at most this many samples: the first number if the comparison decides something.
constexpr int64_t kDecidingSamples = 32;
constexpr int64_t kFewSamples = 8;

}  // namespace

void QuantizedGraph::calibrate_and_smooth(bool fuses, const GraphRecipe& recipe, const GraphResources& resources,
                                          const std::function<Precisions()>& precisions) {
  const auto calibrate = [&] {
    context.emplace(model, fuses, runner, resources);
    calibration.emplace(*context);
    placement.emplace(*context, *calibration, precisions());
  };
  calibrate();
  if (!recipe.has(kSmoothing | kEqualization | kResidualSmoothing)) return;
  SmoothedGraph result = smooth_graph(*context, *placement, recipe);
  smoothing = result.counts;
  if (smoothing.smoothed + smoothing.equalized + smoothing.streams == 0) return;
  model = std::move(result.model);
  calibrate();
}

void QuantizedGraph::choose_ranges(const GraphRecipe& recipe, Rounder& rounder, const OutputComparer& judge) {
  const std::vector<std::string> tensors = placement->all_sources();
  if (recipe.ranges != RangeRule::kMinMax) calibration->add_histograms(tensors);
  ranges = recipe.ranges.value_or(RangeRule::kMinMax);
  if (recipe.ranges || tensors.empty()) return;
  // Harder clipping looks better on the samples than it is on other data, so a later rule must win clearly.
  double least = HUGE_VAL;
  for (const RangeRule rule : {RangeRule::kMse, RangeRule::kMinMax, RangeRule::kPercentile, RangeRule::kKl}) {
    const double error = 1 - fidelity(judge.measure(rounder.round(*placement, rule)));
    if (error < least * (rule == RangeRule::kMinMax ? 1 : kClearWin)) std::tie(least, ranges) = std::pair(error, rule);
  }
}

void QuantizedGraph::round_and_solve(const GraphRecipe& recipe, Rounder& rounder, const OutputComparer& judge) {
  rounding = rounder.round(*placement, ranges);
  if (recipe.has(kSolver | kBiasCorrection)) gptq = run_graph_gptq(*context, rounder, recipe, rounding);
  cosines = judge.measure(rounding);
  judged_samples = judge.samples();
}

QuantizedGraph::QuantizedGraph(OnnxModel floats, const Graph& unfolded, const BuildConfig& config,
                               const GraphRecipe& recipe, const GraphResources& resources)
    : model(std::move(floats)), runner(model) {
  calibrate_and_smooth(!config.quant("disable_quant_optimization").boolean_or(false), recipe, resources,
                       [&] { return resolve_precisions(config, context->structure, unfolded); });
  Rounder rounder(*context, *calibration,
                  {recipe.has(kWeightScales), config.quant("conv_bias_data_type").string_or("S32") == "S32"});
  const bool decides = recipe.target_cosine > 0 || !recipe.ranges;
  const OutputComparer judge(*context, resources.samples.spread(decides ? kDecidingSamples : kFewSamples));
  choose_ranges(recipe, rounder, judge);
  if (recipe.target_cosine > 0) {
    const Precisions precisions = placement->precisions();
    const auto round = [&](const Precisions& own) { return rounder.round({*context, *calibration, own}, ranges); };
    const OutputComparer ranker(*context, resources.samples.spread(kFewSamples));
    promotion = find_promotion(*context, *placement, precisions, round, ranker, judge, recipe.target_cosine);
    placement.emplace(*context, *calibration, promotion.applied_to(precisions));
  }
  round_and_solve(recipe, rounder, judge);
}

}  // namespace tare
