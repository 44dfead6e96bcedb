// compiler.check: the written file in ONNX Runtime, against the simulation.
#pragma once

#include "graph/config.h"
#include "graph/interpreter.h"

namespace tare {

struct OutputCheck {
  std::string output;
  bool optimized;
  double cosine = 1;
  double distance = 0;   // From the simulation, over the simulation's norm.
  double tolerance = 0;  // Of the distance, or for level 3 the least cosine.
  bool passed = true;
};

// `sample` is for the model without its processors; compiler.input_sample_dir replaces it.
std::vector<OutputCheck> check_file(const Path& file, const OnnxModel& model, const GraphPass& simulated,
                                    BuildConfig& config, const Frame& sample);

}  // namespace tare
