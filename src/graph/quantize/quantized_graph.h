// The stages of graph quantization, and the class that runs them: calibrate, smooth, choose ranges and precisions,
// round, then run GPTQ.
#pragma once

#include "graph/quantize/scheme.h"
#include "graph/quantize/similarity.h"
#include "methods/method.h"

namespace tare {

struct GraphRecipe {
  std::optional<RangeRule> ranges;  // If this is empty, the rule that gives the best outputs is chosen.
  MethodSteps steps = 0;
  MethodSteps unasked = 0;                   // These of the steps are there by default, and may add no node.
  std::optional<double> smoothing_strength;  // This is SmoothQuant's alpha. If it is empty, each tensor's is searched.
  double target_cosine = 0;

  bool has(MethodSteps any) const { return (steps & any) != 0; }
  bool is_asked(MethodSteps step) const { return has(step & ~unasked); }
};

struct SmoothingCounts {
  int64_t smoothed = 0;
  int64_t equalized = 0;
  int64_t streams = 0;
};

struct SmoothedGraph {
  OnnxModel model;  // It computes the same function as before.
  SmoothingCounts counts;
};

SmoothedGraph smooth_graph(const GraphContext& context, const Placement& placement, const GraphRecipe& recipe);

struct Promotion {
  ElementType type = ElementType::kU16;  // It is kF32 if 16 bits everywhere fall short.
  std::vector<size_t> layers;

  Precisions applied_to(Precisions precisions) const;
};

// It gives the outputs' least cosine with those layers raised.
using RaisedCosine = std::function<double(const OutputComparer&, const std::vector<size_t>&)>;

// `ranker` ranks the layers by the error that each causes alone, and `judge` decides whether a set reaches the target.
// A binary search finds the shortest prefix of that ranking, and then each layer that is not needed is dropped from it.
// If no set reaches the target, all layers are raised.
std::vector<size_t> fewest_to_raise(std::vector<size_t> all, const RaisedCosine& cosine, const OutputComparer& ranker,
                                    const OutputComparer& judge, double target, const ProgressSink& sink);

// Does that for a config's precisions.
Promotion find_promotion(const GraphContext& context, const Placement& placement, const Precisions& precisions,
                         const std::function<GraphRounding(const Precisions&)>& round, const OutputComparer& ranker,
                         const OutputComparer& judge, double target);

struct GraphGptqResult {
  int64_t compensated = 0;
  int64_t corrected = 0;
  std::vector<std::string> unsolved;  // These nodes' 8-bit weights stay rounded to nearest.
};

GraphGptqResult run_graph_gptq(const GraphContext& context, const Rounder& rounder, const GraphRecipe& recipe,
                               GraphRounding& rounding);

// A riskier choice is made only if it leaves at most this share of the error.
inline constexpr double kClearWin = 0.8;

class QuantizedGraph {
 public:
  // `unfolded` is the graph before it was simplified.
  QuantizedGraph(OnnxModel floats, const Graph& unfolded, const BuildConfig& config, const GraphRecipe& recipe,
                 const GraphResources& resources);
  QuantizedGraph(OnnxModel floats, const GraphScheme& scheme, const GraphRecipe& recipe,
                 const GraphResources& resources);
  QuantizedGraph(const QuantizedGraph&) = delete;
  QuantizedGraph& operator=(const QuantizedGraph&) = delete;

  OnnxModel model;  // This is the float model, after any smoothing.
  NodeRunner runner;
  std::optional<GraphContext> context;
  std::optional<GraphCalibration> calibration;
  std::optional<Placement> placement;
  GraphRounding rounding;
  RangeRule ranges = RangeRule::kMinMax;
  SmoothingCounts smoothing;
  GraphGptqResult gptq;
  Promotion promotion;
  OutputCosines cosines;
  int64_t judged_samples = 0;

 private:
  // `precisions` is called for the source's context, and again for the smoothed model's.
  void calibrate_and_smooth(bool fuses, const GraphRecipe& recipe, const GraphResources& resources,
                            const std::function<Precisions()>& precisions);
  void choose_ranges(const GraphRecipe& recipe, Rounder& rounder, const OutputComparer& judge);
  void round_and_solve(const GraphRecipe& recipe, Rounder& rounder, const OutputComparer& judge);
};

}  // namespace tare
