// The two products of a linear's backward pass, whose operands are used once and so are packed as they are needed.
#pragma once

#include "base/buffer.h"

namespace tare {

// The operands are both BF16 or both F32, and `scratch` gets their packed forms.
// sum += first x second
void add_product(FloatRows first, FloatRows second, Matrix sum, Buffer& scratch);
// out = transposed first x second
void multiply_transposed(FloatRows first, FloatRows second, Matrix out, Buffer& scratch);

}  // namespace tare
