#include "graph/quantize/quantized_graph.h"

#include <cmath>

namespace tare {
namespace {

// Outputs are compared on at most this many samples: the first number if the comparison decides something.
constexpr int64_t kDecidingSamples = 32;
constexpr int64_t kFewSamples = 8;

}  // namespace

QuantizedGraph::QuantizedGraph(OnnxModel floats, const Graph& unfolded, const BuildConfig& config,
                               const GraphRecipe& recipe, const GraphResources& resources)
    : model(std::move(floats)), runner(model) {
  Precisions precisions;
  const auto calibrate = [&] {
    const bool fuses = !config.quant("disable_quant_optimization").boolean_or(false);
    context.emplace(model, fuses, runner, resources);
    calibration.emplace(*context);
    precisions = resolve_precisions(config, context->structure, unfolded);
    placement.emplace(*context, *calibration, precisions);
  };
  calibrate();
  if (recipe.smoothing || recipe.equalization || recipe.residual_smoothing) {
    SmoothedGraph result = smooth_graph(*context, *placement, recipe);
    smoothing = result.counts;
    if (smoothing.smoothed + smoothing.equalized + smoothing.streams > 0) {
      model = std::move(result.model);
      calibrate();
    }
  }
  if (recipe.ranges != RangeRule::kMinMax) calibration->add_histograms(placement->all_sources());
  Rounder rounder(*context, *calibration,
                  {recipe.weight_scales, config.quant("conv_bias_data_type").string_or("S32") == "S32"});
  const bool decides = recipe.target_cosine > 0 || !recipe.ranges;
  const OutputComparer judge(*context, decides ? kDecidingSamples : kFewSamples);
  if (recipe.ranges) {
    ranges = *recipe.ranges;
  } else {
    // Harder clipping looks better on the samples than it is on other data, so a later rule must win clearly.
    constexpr double kClearWin = 0.8;
    double least = HUGE_VAL;
    for (const RangeRule rule : {RangeRule::kMse, RangeRule::kMinMax, RangeRule::kPercentile, RangeRule::kKl}) {
      const double error = 1 - min_cosine(judge.measure(rounder.round(*placement, rule)));
      if (error < least * (rule == RangeRule::kMinMax ? 1 : kClearWin))
        std::tie(least, ranges) = std::pair(error, rule);
    }
  }
  if (recipe.target_cosine > 0) {
    const auto round = [&](const Precisions& own) { return rounder.round({*context, *calibration, own}, ranges); };
    const OutputComparer ranker(*context, kFewSamples);
    promotion = find_promotion(*context, *placement, precisions, round, ranker, judge, recipe.target_cosine);
    placement.emplace(*context, *calibration, promotion.applied_to(precisions));
  }
  rounding = rounder.round(*placement, ranges);
  if (recipe.solver || recipe.bias_correction) gptq = run_graph_gptq(*context, rounder, recipe, rounding);
  cosines = judge.measure(rounding);
  judged_samples = judge.samples();
}

}  // namespace tare
