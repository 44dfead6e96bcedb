// BF16, F16 and F32 values in kernels. Narrowing rounds as the CPU's kernels do.
#pragma once

#include <cuda_fp16.h>

#include <cmath>

#include "cuda/view.h"

namespace tare::cuda {

__device__ inline uint16_t narrowed(DType dtype, float value) {
  if (dtype == DType::kF16) return __half_as_ushort(__float2half_rn(value));
  const uint32_t bits = __float_as_uint(value);
  return static_cast<uint16_t>(std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

__device__ inline float widened(DType dtype, uint16_t bits) {
  return dtype == DType::kF16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16);
}

// Returns the nearest value that the type has.
__device__ inline float in_type(DType dtype, float value) {
  return dtype == DType::kF32 ? value : widened(dtype, narrowed(dtype, value));
}

__device__ inline float clamped(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// fminf and fmaxf drop NaN, which would hide an overflow from the checks further on.
__device__ inline float keep_nan(float in, float result) { return std::isnan(in) ? in : result; }

// As integers, magnitudes keep their order, with infinity and NaN on top.
__device__ inline int32_t magnitude_bits(float value) { return __float_as_int(value) & INT32_MAX; }

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// A matrix of any of the three types. Only one of its views has rows.
struct FloatView {
  DType dtype;
  View<float> wide;
  View<uint16_t> narrow;

  __device__ float load(int64_t row, int64_t col) const {
    return dtype == DType::kF32 ? wide(row, col) : widened(dtype, narrow(row, col));
  }
  __device__ void store(int64_t row, int64_t col, float value) const {
    if (dtype == DType::kF32) {
      wide(row, col) = value;
    } else {
      narrow(row, col) = narrowed(dtype, value);
    }
  }
};

inline FloatView view(const AnyRows& rows) {
  auto* data = const_cast<std::byte*>(rows.data);
  if (rows.dtype == DType::kF32) {
    return {rows.dtype, view(Matrix{reinterpret_cast<float*>(data), rows.rows, rows.cols, rows.stride}), {}};
  }
  return {
      rows.dtype, {}, view(MatrixOf<uint16_t>{reinterpret_cast<uint16_t*>(data), rows.rows, rows.cols, rows.stride})};
}

inline FloatView view(const AnyRowsOf<std::byte>& rows) {
  return view(AnyRows{rows.dtype, rows.data, rows.rows, rows.cols, rows.stride});
}

}  // namespace tare::cuda
