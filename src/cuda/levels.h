// Rounds one value to an Element's grid. It is the scalar form of kernels/grid-inl.h and kernels/levels-inl.h, and
// gives the same codes.
#pragma once

#include <bit>

#include "cuda/floats.h"

namespace tare::cuda {

inline constexpr int kMantissaBits = 23;

class FloatGrid {
 public:
  explicit FloatGrid(const Element& element)
      : largest_(element.largest),
        smallest_(std::ldexp(1.0F, element.min_exponent - element.mantissa_bits)),
        dropped_bits_(kMantissaBits - element.mantissa_bits),
        smallest_normal_((127 + element.min_exponent) << kMantissaBits),
        first_normal_code_(1 << element.mantissa_bits),
        sign_(1 << (element.bits - 1)),
        keeps_negative_zero_(element.keeps_negative_zero) {}

  __device__ float smallest() const { return smallest_; }

  __device__ float round_magnitude(float magnitude) const {
    const float clipped = fminf(magnitude, largest_);
    const float offset = offset_for(binade(clipped));
    return (clipped + offset) - offset;
  }

  __device__ int encode(float value) const {
    const float clipped = fminf(fabsf(value), largest_);
    const int32_t power = binade(clipped);
    const float offset = offset_for(power);
    const int steps = __float_as_int(clipped + offset) - __float_as_int(offset);
    const bool negative = keeps_negative_zero_ ? __float_as_int(value) < 0 : value < 0;
    return (steps + ((power - smallest_normal_) >> dropped_bits_)) | (negative ? sign_ : 0);
  }

  __device__ float decode(int code) const {
    const int index = code & (sign_ - 1);
    const float magnitude = index < first_normal_code_
                                ? static_cast<float>(index) * smallest_
                                : __int_as_float(((index - first_normal_code_) << dropped_bits_) + smallest_normal_);
    if (magnitude > largest_) return NAN;
    return index == code ? magnitude : -magnitude;
  }

 private:
  __device__ int32_t binade(float magnitude) const {
    return greater(__float_as_int(magnitude) & 0x7F800000, smallest_normal_);
  }
  // Adding 2^23 grid steps to a magnitude rounds it to a whole step, with ties to even.
  __device__ float offset_for(int32_t power) const { return __int_as_float(power + (dropped_bits_ << kMantissaBits)); }

  float largest_;
  float smallest_;
  int dropped_bits_;
  int32_t smallest_normal_;
  int first_normal_code_;
  int sign_;
  bool keeps_negative_zero_;
};

// A level is a point of the element's grid, before any scale or zero point. A code is the level's bit pattern.
class Levels {
 public:
  Levels(const Format& format, DType arithmetic)
      : grid_(format.element.integer || format.element.nonlinear ? kE4M3 : format.element),
        largest_(format.element.largest),
        arithmetic_(arithmetic),
        integer_(format.element.integer),
        nonlinear_(format.element.nonlinear),
        shifts_first_(format.rule == ScaleRule::kCompressedTensors),
        table_(std::bit_cast<Table>(kIq4Levels)) {}

  __device__ float quotient(float value, float step) const { return in_type(arithmetic_, value / step); }

  __device__ float nearest(float quotient, float zero) const {
    if (nonlinear_) return level(nearest_index(quotient));
    if (!integer_) return copysignf(grid_.round_magnitude(fabsf(quotient)), quotient);
    const float level = shifts_first_ ? rintf(in_type(arithmetic_, quotient + zero)) : rintf(quotient) + zero;
    return clamped(level, -largest_ - 1, largest_);
  }

  __device__ int code(float quotient, float level) const {
    if (nonlinear_) return nearest_index(level);
    return integer_ ? static_cast<int>(level) & ((2 * static_cast<int>(largest_)) + 1) : grid_.encode(quotient);
  }

  __device__ float level(int code) const {
    if (nonlinear_) return static_cast<int8_t>((code < 8 ? table_.low : table_.high) >> (code % 8 * 8));
    const int sign = static_cast<int>(largest_) + 1;
    return integer_ ? static_cast<float>((code ^ sign) - sign) : grid_.decode(code);
  }

 private:
  // IQ4's levels are held in two registers, since an array that is indexed would lie in memory.
  struct Table {
    uint64_t low;
    uint64_t high;
  };

  __device__ int nearest_index(float quotient) const {
    int index = 0;
    for (int step = 8; step > 0; step /= 2) {
      if (2 * quotient > level(index + step - 1) + level(index + step)) index += step;
    }
    return index;
  }

  FloatGrid grid_;
  float largest_;
  DType arithmetic_;
  bool integer_;
  bool nonlinear_;
  bool shifts_first_;
  Table table_;
};

}  // namespace tare::cuda
