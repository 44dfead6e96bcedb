// From a float graph and its samples to every grid and code.
#pragma once

#include "graph/quantize/gptq.h"
#include "graph/quantize/mixed_precision.h"
#include "graph/quantize/smoothing.h"

namespace tare {

struct GraphRecipe {
  std::optional<RangeRule> ranges;  // Without one, the rule that gives the best outputs is taken.
  bool weight_scales = false;       // Searched for the least squared error.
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

  OnnxModel model;  // In floats, after any smoothing.
  NodeRunner runner;
  std::optional<Workbench> bench;
  std::optional<GraphCalibration> calibration;
  std::optional<Placement> placement;
  GraphRounding rounding;
  RangeRule ranges = RangeRule::kMinMax;
  BalanceCounts balanced;
  Solved solved;
  Raise raise;
  OutputCosines cosines;
  int64_t judged_samples = 0;
};

}  // namespace tare
