// Kernels for AWQ's clip search. `grams` stacks the diagonal blocks of the inputs' Gram matrix X^T X, so its shape is
// [input channels, block]. Only the inputs may lie on a device.
#pragma once

#include <span>

#include "base/matrix.h"
#include "formats/quantized_tensor.h"

namespace tare {

void add_block_grams(ConstMatrix inputs, Matrix grams);
// Gives the Gram blocks of the inputs with each channel divided by its divisor.
void divide_block_grams(std::span<const float> divisors, Matrix grams);

// Scores each block e of `errors`, the rounding errors of `tried`, as e (G + ridge) e^T, where the ridge is `damping`
// times the mean diagonal of the Gram block G. A block that scores below its entry in `least` updates that entry, and
// is copied from `tried` to `best`.
void keep_better_blocks(ConstMatrix errors, ConstMatrix grams, double damping, const QuantizedTensor& tried,
                        std::span<double> least, QuantizedTensor& best);

}  // namespace tare
