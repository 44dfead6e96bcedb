// Rewrites that leave a float model's results as they are.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Computes the nodes that read only constants. With `only_identities`, just Identity and Cast, behind which exporters
// hide weights that are equal or stored in another type.
void fold_constants(OnnxModel& model, NodeRunner& runner, bool only_identities);

// Into the Conv, ConvTranspose or Gemm before each, which takes over its output's name.
void fold_batch_norms(OnnxModel& model);

// Gives each Conv and Gemm with constant weights a bias, if only of zeros.
void add_biases(OnnxModel& model);

// Drops the nodes and constants that no output depends on.
void prune(OnnxModel& model);

}  // namespace tare
