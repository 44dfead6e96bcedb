// Makes the user's model ready to be rounded. Each rewrite is run beside the source, and undone or refused if it
// changes an output.
#pragma once

#include "graph/config/config.h"
#include "graph/quantize/source_model.h"

namespace tare {

struct Converted {
  OnnxModel model;
  Graph unfolded;  // Before nodes were folded away, so with all of the source's tensors.
};

// The model computes in FP32, its constants and batch norms are folded, and its opset is at least `opset`, unless the
// source has an operator that cannot be raised so far.
Converted convert_source(const SourceModel& source, int64_t opset, const Samples& samples, const BuildConfig& config,
                         std::vector<std::string>& warnings);

}  // namespace tare
