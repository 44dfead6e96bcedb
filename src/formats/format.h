#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/sizes.h"

namespace tare {

// A grid of small floats, or of whole numbers in two's complement. Values round to the nearest point, ties to the even
// code, and saturate.
struct Element {
  std::string_view name;
  int bits = 0;
  int mantissa_bits = 0;
  int min_exponent = 0;  // Of the smallest normal value.
  float largest = 0;
  bool keeps_negative_zero = false;  // Whether -0 itself sets the sign bit; a negative that rounds to 0 always does.
  bool integer = false;

  bool operator==(const Element&) const = default;
};

inline constexpr Element kE4M3{
    .name = "E4M3", .bits = 8, .mantissa_bits = 3, .min_exponent = -6, .largest = 448, .keeps_negative_zero = true};
inline constexpr Element kE2M1{.name = "E2M1", .bits = 4, .mantissa_bits = 1, .min_exponent = 0, .largest = 6};
inline constexpr Element kInt4{.name = "INT4", .bits = 4, .largest = 7, .integer = true};
inline constexpr Element kInt8{.name = "INT8", .bits = 8, .largest = 127, .integer = true};

// Whose way of choosing the plain scale is followed. Codes decode alike under all of them.
enum class ScaleRule : uint8_t {
  kModelOpt,           // The largest magnitude goes to the largest value. Powers of two round up, MXFP4's ties down.
  kCompressedTensors,  // Integers span their whole range, and powers of two round up from 1.75.
  kAwq,                // Integers span their whole range, which need not hold 0.
  kGptq,               // Integers span their whole range.
};

inline constexpr int kWholeRow = -1;

// value = (element - zero point) x block scale x tensor scale
struct Format {
  Element element;
  int block = 0;  // The values along a row that share a block scale, or kWholeRow; 0 where there is none.
  int block_rows = 1;
  DType scale = DType::kF32;       // Of the block scales or, where there are none, of the tensor scale.
  bool tensor_scale = block == 0;  // Activations with neither kind get a tensor scale on the fly.
  bool zero_point = false;         // One per block.
  bool shuffled = false;           // A list says which block each column is in.
  ScaleRule rule = ScaleRule::kModelOpt;
  bool power_of_two = false;  // Block scales of a float type are chosen among the powers of two.

  // The largest value, in units of the tensor scale.
  constexpr float largest() const { return element.largest * (scale == DType::kF8E4M3 ? kE4M3.largest : 1); }
  constexpr int64_t code_bytes(int64_t values) const { return values * element.bits / 8; }
  constexpr int64_t block_cols(int64_t cols) const { return block > 0 ? block : cols; }
  // Blocks at the edges may be partial.
  constexpr int64_t blocks_across(int64_t cols) const { return block == 0 ? 0 : divide_up(cols, block_cols(cols)); }
  constexpr int64_t blocks_down(int64_t rows) const { return divide_up(rows, block_rows); }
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

// Whether the two differ at most in what a layout chooses: the rule, and the width and values of scales that are
// floats.
bool same_grid(const Format& first, const Format& second);

// "INT4 in groups of 128, with zero points"
std::string describe(const Format& format);

// How an engine rounds activations or its cache. Any block scales are made on the fly.
struct RuntimeRounding {
  Format format;
  float scale = 1;  // The stored tensor scale, if the format has one.

  bool operator==(const RuntimeRounding&) const = default;
};

}  // namespace tare
