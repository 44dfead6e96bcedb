// Prepares the user's model for quantization. Each rewrite is run beside the source, and is undone or refused if it
// changes an output.
#pragma once

#include "graph/config/config.h"
#include "graph/quantize/source_model.h"

namespace tare {

struct PreparedModel {
  OnnxModel model;
  Graph unfolded;  // This is the graph before folding, so it has all of the source's tensors.
};

// The result computes in FP32, has its constants and batch norms folded, and has at least that opset, unless the source
// has an operator that cannot be upgraded so far.
PreparedModel prepare_model(const SourceModel& source, int64_t opset, const Samples& samples, const BuildConfig& config,
                            std::vector<std::string>& warnings);

}  // namespace tare
