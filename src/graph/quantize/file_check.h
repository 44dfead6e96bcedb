// Implements compiler.check: runs the written file in ONNX Runtime, and compares its outputs with the source model's.
#pragma once

#include "graph/config/processors.h"
#include "graph/quantize/source_model.h"

namespace tare {

struct OutputCheck {
  std::string output;
  bool optimized;
  double cosine = 0;     // This is the cosine similarity with the source's output.
  double distance = 0;   // This is the L2 distance from the source's output, over that output's norm.
  double tolerance = 0;  // This bounds the distance, or for check level 3 the cosine.
  std::string failure;   // It is empty if the check has passed.
};

// Returns the fake-quantized graph's outputs for some inputs and a seed.
using Simulator = std::function<std::vector<Tensor>(const TensorMap&, int64_t)>;

struct CheckedFile {
  Path path;
  const OnnxModel& written;  // This includes the input and output processors.
  const OutputGrids& grids;
  Path work_folder;
  Simulator simulate;  // If this is empty, the file must compute what the source does.
};

// Checks on compiler.input_sample_dir, or else on a few samples, or on noise if `samples` is null. Outputs that are
// always empty, or are in check_tensor_black_list, are left out.
std::vector<OutputCheck> check_file(const CheckedFile& file, const SourceModel& source, const Samples* samples,
                                    BuildConfig& config);

// Floats are drawn from a normal distribution, bytes are pixel levels, and wider integers, which may be indices, are 0
// or 1.
TensorMap noise_for(const std::vector<Port>& ports, NodeRunner& runner);

}  // namespace tare
