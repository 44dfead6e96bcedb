// GPTQ (Frantar et al., 2022, arXiv:2210.17323) and bias correction (Nagel et al., 2019, arXiv:1906.04721) on a graph.
// The samples go through the float graph and the quantized one side by side, and each linear is fitted in turn.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

struct GraphGptqOptions {
  bool compensates = false;  // This turns on GPTQ, which here also corrects for the error in a linear's inputs.
  bool corrects_biases = false;
  DType compute = DType::kF32;
  Path work_folder;
};

struct GraphGptqResult {
  int64_t compensated = 0;
  int64_t corrected = 0;
  std::vector<std::string> unsolved;  // These nodes' 8-bit weights stay rounded to nearest.
};

GraphGptqResult run_graph_gptq(const GraphContext& context, const Rounder& rounder, const GraphGptqOptions& options,
                               GraphRounding& rounding);

}  // namespace tare
