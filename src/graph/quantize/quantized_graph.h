// The outline of graph quantization: calibrate, smooth, choose ranges and precisions, round, then run GPTQ.
#pragma once

#include "graph/quantize/gptq.h"
#include "graph/quantize/mixed_precision.h"
#include "graph/quantize/smoothing.h"

namespace tare {

struct GraphRecipe {
  std::optional<RangeRule> ranges;  // If this is empty, the rule that gives the best outputs is chosen.
  bool weight_scales = false;       // Weight scales are searched for the least squared error.
  bool smoothing = false;
  bool residual_smoothing = false;
  bool equalization = false;
  bool solver = false;
  bool bias_correction = false;
  std::optional<double> smoothing_strength;
  double target_cosine = 0;
};

struct GraphResources {
  const SourceModel& source;
  const Samples& samples;
  const MemoryBudget& budget;
  DType compute;
  Path work_folder;
  ProgressSink progress;
};

class QuantizedGraph {
 public:
  // `unfolded` is the graph before it was simplified.
  QuantizedGraph(OnnxModel floats, const Graph& unfolded, const BuildConfig& config, const GraphRecipe& recipe,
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
};

}  // namespace tare
