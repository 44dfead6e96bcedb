// compiler.check: the written file in ONNX Runtime, against the source.
#pragma once

#include "graph/config/processors.h"
#include "graph/quantize/source_model.h"

namespace tare {

struct OutputCheck {
  std::string output;
  bool optimized;
  double cosine = 0;     // With the source.
  double distance = 0;   // From the source, over the source's norm.
  double tolerance = 0;  // Of the distance, or for level 3 the least cosine.
  std::string failure;   // Empty if it has passed.
};

// Gives the simulation's outputs for inputs and a seed.
using Simulator = std::function<std::vector<Tensor>(const Frame&, int64_t)>;

struct CheckedFile {
  Path path;
  const OnnxModel& written;  // With its processors.
  const OutputGrids& grids;
  Path work_folder;
  Simulator simulate;  // Without one, the file is to compute what the source does.
};

// On compiler.input_sample_dir, or else on a few samples, or on noise if `samples` is null. Outputs that are always
// empty or on the black list are left out.
std::vector<OutputCheck> check_file(const CheckedFile& file, const SourceModel& source, const Samples* samples,
                                    BuildConfig& config);

}  // namespace tare
