// Scores any ONNX file against its source, both in ONNX Runtime with its default settings.
#pragma once

#include "graph/inputs/samples.h"

namespace tare {

struct OutputScore {
  std::string name;
  std::optional<double> cosine;  // This is the mean over the samples. An output of only zeros has none.
  double least_cosine = 1;
  double relative_error = 0;  // It is an Agreement's, over all samples.
  // This is the share of rows whose largest value is at the same place of the last axis. For integers and bools, it is
  // the share that is equal.
  std::optional<double> top1_agreement;
  double largest_error = 0;  // It is infinite if a shape differs, or a value that should be finite is not.
};

// Throws unless the model has the source's inputs and outputs.
std::vector<OutputScore> score_outputs(const OnnxModel& model, const OnnxModel& source, const Samples& samples,
                                       const ProgressSink& sink);

}  // namespace tare
