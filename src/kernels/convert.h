// Copies and conversions between BF16, F16 and F32, and between the host and a device.
#pragma once

#include <cstddef>
#include <functional>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// Narrowing rounds to nearest, ties to even. The result lies in `buffer`, beside `in`, unless `in` already is what is
// asked for.
FloatRows convert(FloatRows in, DType dtype, Buffer& buffer);
FloatRows convert(ConstMatrix in, DType dtype, Buffer& buffer);
// These move values to the current device or to the host, into `buffer`, unless they already lie there.
FloatRows to_device(FloatRows in, Buffer& buffer);
ConstMatrix to_device(ConstMatrix in, Buffer& buffer);
ConstMatrix to_host(ConstMatrix in, Buffer& buffer);

// `fill` is given the rows themselves if they lie on the host, and otherwise rows there that are then copied to them.
void fill_from_host(Matrix rows, const std::function<void(Matrix)>& fill);

// Rounds each value to the nearest one that the type can hold.
void round_to(DType dtype, std::span<float> values);

// The two sides of these may lie in different places.
void convert_into(FloatRows in, DType dtype, std::byte* out);
void widen_into(FloatRows in, Matrix out);
void copy_into(ConstMatrix in, Matrix out);

// `in` lies at the start of `buffer`, which is on the host and has had room for it as F32.
Matrix widen_in_place(FloatRows in, Buffer& buffer);

// Returns the largest magnitude, which is not finite if any value is not.
float amax(FloatRows values);
float amax(ConstMatrix values);

// `in` is [rows, cols] elements of 1, 2 or 4 bytes. The rows of `out` are `out_stride` elements apart; 0 means no gaps.
void transpose(const std::byte* in, int64_t rows, int64_t cols, int64_t element_bytes, std::byte* out,
               int64_t out_stride = 0);

}  // namespace tare
