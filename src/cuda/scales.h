// Chooses and stores a block's scale. The rules are the scalar forms of those in kernels/micro_blocks.cc and
// kernels/tiles.cc, which say where each comes from.
#pragma once

#include "cuda/levels.h"
#include "kernels/ggml_scales.h"

namespace tare::cuda {

struct Mapping {
  float scale;  // This is the block's scale as it is stored, without the tensor scale.
  float zero;
  float minimum;
};

struct Extremes {
  float low;
  float high;
};

template <class Value>
__device__ Extremes extremes_of(const Team& team, int64_t count, const Value& value) {
  return team.reduce(
      count, Extremes{INFINITY, -INFINITY}, [&](int64_t i) { return Extremes{value(i), value(i)}; },
      [](Extremes a, Extremes b) { return Extremes{fminf(a.low, b.low), fmaxf(a.high, b.high)}; });
}

__device__ inline float power_of_two(int exponent) {
  return __int_as_float(greater(exponent << kMantissaBits, 1 << (kMantissaBits - 1)));  // 2^-127 is subnormal.
}

class ScaleChooser {
 public:
  explicit ScaleChooser(const WeightRounding& rounding)
      : format_(rounding.format),
        e4m3_(kE4M3),
        ggml_(rounding.format),
        implied_zero_(rounding.format.implied_zero()),
        arithmetic_(rounding.arithmetic),
        microscaled_(rounding.format.is_microscaled()),
        unit_(rounding.format.element.largest * static_cast<float>(rounding.tensor_scale)),
        global_(static_cast<float>(1 / rounding.tensor_scale)),
        top_exponent_(std::ilogb(rounding.format.element.largest)) {}

  // Only a format with super-blocks reads `units`.
  __device__ Mapping candidate(Extremes range, int64_t index, ScaleAndMinimum units) const {
    if (follows(ScaleRule::kGgml)) {
      const ScaleAndMinimum grid = ggml_.candidate(fminf(range.low, 0), range.high, units, ggml_.clipping(index));
      return {grid.scale, implied_zero_, grid.minimum};
    }
    if (!microscaled_) return float_candidate(range, index);
    const float peak = fmaxf(-range.low, range.high);
    const int offset = static_cast<int>(index > 4 ? index - 2 : (index % 2 == 0 ? index / 2 : -(index + 1) / 2));
    if (format_.scale == DType::kF8E8M0) {
      return {power_of_two(lesser(greater(plain_exponent(peak) + offset, 0), 0xFE)), 0};
    }
    return {e4m3_.decode(lesser(greater(plain_e4m3(peak) + offset, 1), 0x7E)), 0};
  }

  // Returns the scale that an engine gives a block of activations.
  __device__ Mapping at_run_time(Extremes range) const {
    if (!microscaled_) return float_candidate(range, 0);
    const float peak = fmaxf(fabsf(range.low), fabsf(range.high));
    return {format_.scale == DType::kF8E8M0 ? power_of_two(plain_exponent(peak)) : e4m3_.round_magnitude(peak / unit_),
            0};
  }

 private:
  __device__ bool follows(ScaleRule rule) const { return format_.rule == rule; }

  __device__ int plain_exponent(float peak) const {
    const uint32_t bits =
        magnitude_bits(follows(ScaleRule::kCompressedTensors) ? peak : peak / format_.element.largest);
    if (!follows(ScaleRule::kCompressedTensors))
      return static_cast<int>((bits + (1 << kMantissaBits) - 1) >> kMantissaBits);
    return greater(static_cast<int>((bits + (1 << (kMantissaBits - 2))) >> kMantissaBits) - top_exponent_, 0);
  }

  __device__ int plain_e4m3(float peak) const {
    if (follows(ScaleRule::kCompressedTensors)) {
      const float scale = e4m3_.round_magnitude(global_ * in_type(arithmetic_, peak / format_.element.largest));
      return e4m3_.encode(scale == 0 ? 0.125F : scale);
    }
    const float exact = peak / unit_;
    return e4m3_.encode(exact == 0 ? 1 : fmaxf(exact, e4m3_.smallest()));
  }

  __device__ float step_for_zeros() const {
    if (!follows(ScaleRule::kCompressedTensors)) return 1;
    if (format_.scale == DType::kF32) return 0x1p-23F;
    return format_.scale == DType::kF16 ? 0x1p-10F : 0x1p-7F;
  }

  __device__ float usable(float step) const {
    const bool half = format_.scale == DType::kF16;
    return in_type(format_.scale, clamped(step, half ? 0x1p-24F : 0x1p-100F, half ? 65504 : 0x1p127F));
  }

  __device__ Mapping symmetric(float step) const { return {usable(step == 0 ? step_for_zeros() : step), 0}; }

  __device__ Mapping spanning(Extremes range) const {
    const float highest = format_.element.largest;
    const float lowest = -highest - 1;
    float width = in_type(arithmetic_, range.high - range.low);
    if (follows(ScaleRule::kAwq)) width = fmaxf(width, 1e-5F);
    const float step = usable(width == 0 ? step_for_zeros() : width / (highest - lowest));
    const float zero = in_type(arithmetic_, lowest - in_type(arithmetic_, range.low / step));
    return {step, rintf(clamped(zero, lowest, highest))};
  }

  __device__ Mapping float_candidate(Extremes range, int64_t candidate) const {
    const Element& element = format_.element;
    const auto index = static_cast<float>(candidate);
    const float clip_step = element.tuning.clip_step;
    if (!follows(ScaleRule::kAwq) || candidate > 0) range = {fminf(range.low, 0), fmaxf(range.high, 0)};
    if (format_.zero_point) {
      const auto shrunk = [&](float end, int64_t steps) {
        return end * (1 - (1.6F * clip_step * static_cast<float>(steps)));
      };
      return spanning({shrunk(range.low, candidate / 4), shrunk(range.high, candidate % 4)});
    }
    if (element.integer && candidate > 0) {
      const float fitting = fmaxf(range.high / element.largest, range.low / (-element.largest - 1));
      return symmetric(fitting * (1 - (clip_step * (index - 1))));
    }
    const float top = element.largest + (element.integer && !follows(ScaleRule::kModelOpt) ? 0.5F : 0);
    const float plain = fmaxf(-range.low, range.high) / top;
    constexpr uint32_t kMantissa = (1U << kMantissaBits) - 1;
    if (format_.power_of_two) return symmetric(__uint_as_float((__float_as_uint(plain) + kMantissa) & ~kMantissa));
    return symmetric(plain * (1 + (index / 8)));
  }

  Format format_;
  FloatGrid e4m3_;
  GgmlScales ggml_;
  float implied_zero_;
  DType arithmetic_;
  bool microscaled_;
  float unit_;
  float global_;
  int top_exponent_;
};

// A QuantizedTensor as a kernel sees it.
class CodesView {
 public:
  explicit CodesView(const QuantizedTensor& tensor)
      : bytes(array_of<uint8_t>(tensor.codes, tensor.rows, tensor.format.code_bytes(tensor.cols))),
        per_byte(8 / tensor.format.element.storage_bits),
        block_rows(tensor.format.block_rows),
        block_cols(tensor.format.block_cols(tensor.cols)),
        blocks_across(tensor.format.blocks_across(tensor.cols)),
        scale_type_(tensor.format.scale),
        implied_zero_(tensor.format.implied_zero()),
        e4m3_(kE4M3) {
    const int64_t down = tensor.format.blocks_down(tensor.rows);
    if (is_plain_float(scale_type_)) {
      float_scales_ = view(AnyRows{scale_type_, tensor.scales.bytes().data(), down, blocks_across, blocks_across});
    } else {
      byte_scales_ = array_of<uint8_t>(tensor.scales, down, blocks_across);
    }
    if (tensor.format.zero_point) zeros_ = array_of<int8_t>(tensor.zeros, down, blocks_across);
    if (tensor.format.minimum) minima_ = array_of<float>(tensor.minima, down, blocks_across);
    if (tensor.format.scale_bits > 0) units = array_of<ScaleAndMinimum>(tensor.units, down, tensor.cols / kSuperBlock);
  }

  __device__ int code(int64_t row, int64_t col) const {
    return per_byte == 1 ? bytes(row, col) : (bytes(row, col / 2) >> (col % 2 * 4)) & 15;
  }

  // These take the indices of a block. Without blocks, the scale is 1.
  __device__ Mapping mapping(int64_t down, int64_t across) const {
    if (blocks_across == 0) return {1, 0};
    const float zero = zeros_.empty() ? implied_zero_ : zeros_(down, across);
    if (byte_scales_.empty())
      return {float_scales_.load(down, across), zero, minima_.empty() ? 0 : minima_(down, across)};
    const int stored = byte_scales_(down, across);
    return {scale_type_ == DType::kF8E8M0 ? power_of_two(stored) : e4m3_.decode(stored), zero};
  }
  __device__ ScaleAndMinimum units_of(int64_t down, int64_t across) const {
    return units.empty() ? ScaleAndMinimum{} : units(down, across * block_cols / kSuperBlock);
  }
  __device__ void store(int64_t down, int64_t across, Mapping mapping) const {
    if (!minima_.empty()) minima_(down, across) = mapping.minimum;
    if (!zeros_.empty()) zeros_(down, across) = static_cast<int8_t>(mapping.zero);
    if (byte_scales_.empty()) return float_scales_.store(down, across, mapping.scale);
    byte_scales_(down, across) = static_cast<uint8_t>(
        scale_type_ == DType::kF8E8M0 ? __float_as_int(mapping.scale) >> kMantissaBits : e4m3_.encode(mapping.scale));
  }

  View<uint8_t> bytes;
  int per_byte;  // A byte holds this many codes.
  int64_t block_rows;
  int64_t block_cols;
  int64_t blocks_across;
  View<ScaleAndMinimum> units{};

 private:
  template <class T>
  static View<T> array_of(const Buffer& buffer, int64_t rows, int64_t cols) {
    return view(MatrixOf<T>{reinterpret_cast<T*>(buffer.bytes().data()), rows, cols});
  }

  DType scale_type_;
  float implied_zero_;
  FloatGrid e4m3_;
  FloatView float_scales_{};
  View<uint8_t> byte_scales_{};
  View<int8_t> zeros_{};
  View<float> minima_{};
};

}  // namespace tare::cuda
