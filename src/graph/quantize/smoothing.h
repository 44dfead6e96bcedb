// Rescales the channels of activations so that they quantize better, and folds the inverse into the weights. Before
// MatMul and Gemm this is SmoothQuant (Xiao et al., 2022, arXiv:2211.10438). Between convolutions it is the cross-layer
// equalization of Nagel et al. (see gptq.h), with factors from the activations.
#pragma once

#include "graph/quantize/placement.h"

namespace tare {

struct SmoothingOptions {
  bool smooths = false;    // This covers MatMul and Gemm. A Mul is added where no constant can absorb the divisors.
  bool equalizes = false;  // This covers pairs of convolutions.
  bool smooths_streams = false;    // This covers residual streams. A Mul before each norm undoes it.
  std::optional<double> strength;  // This is SmoothQuant's alpha. If it is empty, each tensor's is searched.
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

SmoothedGraph smooth_graph(const GraphContext& context, const Placement& placement, const SmoothingOptions& options);

}  // namespace tare
