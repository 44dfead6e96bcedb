// Copies and conversions between BF16, F16 and F32.
#pragma once

#include <cstddef>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// Narrowing rounds to nearest, ties to even. The result lies in `buffer`, unless `in` already is what is asked for.
FloatRows convert(FloatRows in, DType dtype, Buffer& buffer);
FloatRows convert(ConstMatrix in, DType dtype, Buffer& buffer);
// Rounds each value to the nearest one that the type can hold.
void round_to(DType dtype, std::span<float> values);

void widen_into(FloatRows in, Matrix out);
// `in` lies at the start of `buffer`, which has had room for it as F32.
Matrix widen_in_place(FloatRows in, Buffer& buffer);
void copy_into(ConstMatrix in, Matrix out);

// Returns the largest magnitude, which is not finite if any value is not.
float amax(FloatRows values);
float amax(ConstMatrix values);

// `in` is [rows, cols] elements of 1, 2 or 4 bytes. The rows of `out` are `out_stride` elements apart; 0 means no gaps.
void transpose(const std::byte* in, int64_t rows, int64_t cols, int64_t element_bytes, std::byte* out,
               int64_t out_stride = 0);

}  // namespace tare
