// Carries another layout's codes into GGUF, where one of ggml's types has the same grid.
#pragma once

#include "layouts/checkpoint.h"

namespace tare {

// Throws an Error if a linear's codes fit no type.
Plan plan_gguf_conversion(const Checkpoint& source);

// Gives each block of `format` the scale of the group of integers that it lies in, and turns zero points into minima.
// The scales become F32.
void regroup(const Format& format, QuantizedTensor& codes);

}  // namespace tare
