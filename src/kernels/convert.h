#pragma once

#include <cstddef>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// Narrowing rounds to nearest, ties to even. The result lies in `buffer`, unless `in` already is what is asked for.
FloatRows convert(FloatRows in, DType dtype, Buffer& buffer);
FloatRows convert(ConstMatrix in, DType dtype, Buffer& buffer);
// To the nearest values that the type has.
void round_to(DType dtype, std::span<float> values);

void widen_into(FloatRows in, Matrix out);
void copy_into(ConstMatrix in, Matrix out);

// The largest magnitude. Not finite if any value is not.
float amax(FloatRows values);
float amax(ConstMatrix values);

// `in` is [rows, cols] elements of 1, 2 or 4 bytes.
void transpose(const std::byte* in, int64_t rows, int64_t cols, int64_t element_bytes, std::byte* out);

}  // namespace tare
