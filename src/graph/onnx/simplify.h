// Rewrites that leave a float model's results as they are, apart from rounding.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Folds the nodes that read only constants. With `only_identities` it folds just Identity and Cast, behind which
// exporters put weights that are duplicates or are stored in another type.
void fold_constants(OnnxModel& model, NodeRunner& runner, bool only_identities);

// Folds each batch norm into the Conv, ConvTranspose or Gemm before it, which takes over the name of its output.
void fold_batch_norms(OnnxModel& model);

// Folds a Mul or an Add of one constant per channel, as a frozen batch norm leaves them, into the Conv before it. That
// must have a bias.
void fold_channel_factors(OnnxModel& model);

// Writes the FusedConv and FusedGemm of ONNX Runtime's optimizer as the standard operators that they stand for.
void split_fused(OnnxModel& model);

// Writes a Gemm with constant weights as a MatMul and an Add, unless it scales or transposes its data.
void split_gemms(OnnxModel& model);

// Keeps one of each set of equal constants. Codes that equal another's transpose, as those of a tied head do, come from
// a Transpose, which ONNX Runtime folds when it loads the model.
void share_constants(OnnxModel& model);

// Gives a bias of zeros to each Conv and Gemm that has constant weights and no bias.
void add_biases(OnnxModel& model);

// Drops the nodes and constants that no output depends on.
void prune(OnnxModel& model);

// Converts every tensor of a weight's type to FP32, and returns those types. The model's inputs and outputs keep their
// types, through a Cast. A model with only FP32 weights is left as it is.
std::vector<ElementType> compute_in_f32(OnnxModel& model);

}  // namespace tare
