// Number formats as plain data: the grid that each value is rounded to, and the blocks and scales around it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/sizes.h"

namespace tare {

// The constants of the methods that depend on how coarse a grid is.
struct Tuning {
  float clip_step = 0;  // Each candidate of the scale search clips this much more of an integer block's range.
  // The search minimizes fourth powers of the errors. Least squares would clip a long, coarse block's largest weights,
  // which costs a model more than the finer steps gain.
  bool fourth_powers = false;
  double repair_limit = 0;        // The solver's repair moves the weights by at most this share of their norm.
  bool wants_transforms = false;  // Smoothing and rotation lower the error enough for --transforms to add them.
  double usual_error = 0;         // Rounding alone hardly ever gives a larger relative error than this.

  bool operator==(const Tuning&) const = default;
};

inline constexpr Tuning kCoarseTuning{
    .clip_step = 0.05F, .fourth_powers = true, .repair_limit = 0.12, .wants_transforms = true, .usual_error = 0.2};
inline constexpr Tuning kFineTuning{.clip_step = 0.01F, .repair_limit = 0.03, .usual_error = 0.05};

// A grid of small floats, or of integers in two's complement. Values round to the nearest point, with ties to the even
// code, and saturate.
struct Element {
  std::string_view name;
  int bits = 0;
  int storage_bits = 0;  // In memory a code takes 4 or 8 bits, with zeros above its own. Layouts may pack it closer.
  int mantissa_bits = 0;
  int min_exponent = 0;  // The smallest normal value has this exponent.
  float largest = 0;
  bool keeps_negative_zero = false;  // Whether -0 itself sets the sign bit; a negative that rounds to 0 always does.
  bool integer = false;
  Tuning tuning;
  bool nonlinear = false;  // A code is an index into kIq4Levels.

  constexpr bool in_nibbles() const { return storage_bits == 4; }
  bool operator==(const Element&) const = default;
};

inline constexpr Element kE4M3{.name = "E4M3",
                               .bits = 8,
                               .storage_bits = 8,
                               .mantissa_bits = 3,
                               .min_exponent = -6,
                               .largest = 448,
                               .keeps_negative_zero = true,
                               .tuning = kFineTuning};
inline constexpr Element kE2M1{
    .name = "E2M1", .bits = 4, .storage_bits = 4, .mantissa_bits = 1, .largest = 6, .tuning = kCoarseTuning};
inline constexpr Element kInt4{
    .name = "INT4", .bits = 4, .storage_bits = 4, .largest = 7, .integer = true, .tuning = kCoarseTuning};
inline constexpr Element kInt8{
    .name = "INT8", .bits = 8, .storage_bits = 8, .largest = 127, .integer = true, .tuning = kFineTuning};

// tare reads this grid of MXFP6, and writes it in no layout.
inline constexpr Element kE2M3{
    .name = "E2M3", .bits = 6, .storage_bits = 8, .mantissa_bits = 3, .largest = 7.5F, .tuning = kFineTuning};

// Returns the integers of 2 to 8 bits.
Element integer_element(int bits);
inline constexpr Element kInt2{
    .name = "INT2",
    .bits = 2,
    .storage_bits = 4,
    .largest = 1,
    .integer = true,
    .tuning = {.clip_step = 0.08F, .repair_limit = 0.3, .wants_transforms = true, .usual_error = 0.6}};
inline constexpr Element kInt3{
    .name = "INT3",
    .bits = 3,
    .storage_bits = 4,
    .largest = 3,
    .integer = true,
    .tuning = {
        .clip_step = 0.06F, .fourth_powers = true, .repair_limit = 0.2, .wants_transforms = true, .usual_error = 0.35}};

// ggml's IQ4 grid, whose points lie closer together near zero.
inline constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr Element kIq4{
    .name = "IQ4", .bits = 4, .storage_bits = 4, .largest = 113, .tuning = kCoarseTuning, .nonlinear = true};

// Names the tool whose formula gives a block's plain scale, the one used without a search. Codes decode alike under all
// the rules.
enum class ScaleRule : uint8_t {
  kModelOpt,           // The largest magnitude goes to the largest value. Powers of two round up, MXFP4's ties down.
  kCompressedTensors,  // Integers span their whole range, and powers of two round up from 1.75.
  kAwq,                // Integers span their whole range, which need not hold 0.
  kGptq,               // Integers span their whole range.
  kGgml,  // The largest magnitude goes to the lowest level, so scales have signs; see kernels/ggml_scales.h.
};

inline constexpr int kWholeRow = -1;
inline constexpr int kSuperBlock = 256;

// value = (element - zero point) x block scale x tensor scale + minimum
struct Format {
  Element element;
  int block = 0;  // This many values along a row share a scale. It may be kWholeRow, or 0 for no block scales.
  int block_rows = 1;
  DType scale = DType::kF32;       // The block scales have this type or, without any, the tensor scale does.
  bool tensor_scale = block == 0;  // Activations with neither kind get a tensor scale on the fly.
  bool zero_point = false;         // Each block has a zero point.
  bool shuffled = false;           // A list (GPTQ's g_idx) says which block each column is in.
  ScaleRule rule = ScaleRule::kModelOpt;
  bool power_of_two = false;  // Block scales of a float type are chosen among the powers of two.
  int fixed_zero = 0;         // This is the stored zero point of activations that have no blocks.
  bool minimum = false;       // Each block stores the value of its lowest level, which is then its zero point.
  // If not 0, scales and minima are integers of so many bits, times an F16 unit for each kSuperBlock values. That makes
  // ggml's K-quants. In memory they are multiplied out, which is exact.
  int scale_bits = 0;

  // Returns the largest value, in units of the tensor scale.
  constexpr float largest() const { return element.largest * (scale == DType::kF8E4M3 ? kE4M3.largest : 1); }
  constexpr int64_t code_bytes(int64_t values) const { return values * element.storage_bits / 8; }
  constexpr int64_t block_cols(int64_t cols) const { return block > 0 ? block : cols; }
  // Blocks at the edges may be partial.
  constexpr int64_t blocks_across(int64_t cols) const { return block == 0 ? 0 : divide_up(cols, block_cols(cols)); }
  constexpr int64_t blocks_down(int64_t rows) const { return divide_up(rows, block_rows); }
  // Returns the zero point of a block that stores none.
  constexpr float implied_zero() const { return minimum ? -element.largest - 1 : 0; }
  // Whether a block scale is a byte on a grid of its own, as in NVFP4 and the MX formats.
  constexpr bool is_microscaled() const {
    return (scale == DType::kF8E4M3 || scale == DType::kF8E8M0) && (block == 16 || block == 32) && block_rows == 1 &&
           !element.integer;
  }

  bool operator==(const Format&) const = default;
};

inline constexpr Format kFp8{.element = kE4M3};
inline constexpr Format kFp8Rows{.element = kE4M3, .block = kWholeRow};
inline constexpr Format kFp8Tiles{.element = kE4M3, .block = 128, .block_rows = 128};
inline constexpr Format kNvfp4{.element = kE2M1, .block = 16, .scale = DType::kF8E4M3, .tensor_scale = true};
inline constexpr Format kMxfp4{.element = kE2M1, .block = 32, .scale = DType::kF8E8M0};
inline constexpr Format kMxfp8{.element = kE4M3, .block = 32, .scale = DType::kF8E8M0};

// Whether the two differ at most in what a layout chooses: the rule, and the type and values of float scales.
bool same_grid(const Format& first, const Format& second);

// Returns words such as "INT4 in groups of 128, with zero points".
std::string describe(const Format& format);

// Says how an engine rounds activations or its KV cache. Any block scales are made on the fly.
struct RuntimeRounding {
  Format format;
  float scale = 1;  // This is the stored tensor scale, if the format has one.
  // If there are any, the columns divide evenly among attention heads, and these multiply `scale` for each.
  std::vector<float> head_scales;

  bool operator==(const RuntimeRounding&) const = default;
};

}  // namespace tare
