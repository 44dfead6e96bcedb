// Takes the samples through the float graph and the quantized one side by side, and fits each linear in its turn.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

struct Solving {
  bool compensates = false;  // GPTQ, with the repair of errors in a linear's inputs.
  bool corrects_biases = false;
  DType compute = DType::kF32;
  Path work_folder;
};

struct Solved {
  int64_t compensated = 0;
  int64_t corrected = 0;
  std::vector<std::string> unsolved;  // The nodes whose 8-bit weights stay rounded to nearest.
};

Solved solve(const Workbench& bench, const Rounder& rounder, const Solving& how, GraphRounding& rounding);

}  // namespace tare
