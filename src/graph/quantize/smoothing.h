// Evening out a tensor's channels before it is rounded. The weights that read it make up for that.
#pragma once

#include "graph/quantize/placement.h"

namespace tare {

struct Balancing {
  bool smooths = false;            // Before MatMul and Gemm. Where nothing absorbs a divisor, a Mul is added.
  bool equalizes = false;          // Between two convolutions.
  bool smooths_streams = false;    // Residual ones. A Mul before each norm undoes it.
  std::optional<double> strength;  // SmoothQuant's alpha. Without it, each tensor takes the one with the least error.
};

struct BalanceCounts {
  int64_t smoothed = 0;
  int64_t equalized = 0;
  int64_t streams = 0;
};

struct Balanced {
  OnnxModel model;  // Computes what the source does.
  BalanceCounts counts;
};

Balanced balance(const Workbench& bench, const Placement& placement, const Balancing& how);

}  // namespace tare
