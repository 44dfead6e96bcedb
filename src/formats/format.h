#pragma once

#include <cstdint>
#include <string_view>

namespace tare {

// A grid of small floats. Values round to the nearest point, ties to the even code, and saturate.
struct Element {
  std::string_view name;
  int bits = 0;
  int mantissa_bits = 0;
  int min_exponent = 0;  // Of the smallest normal value.
  float largest = 0;
  bool keeps_negative_zero = false;  // Whether -0 itself sets the sign bit; a negative that rounds to 0 always does.

  bool operator==(const Element&) const = default;
};

inline constexpr Element kE4M3{
    .name = "E4M3", .bits = 8, .mantissa_bits = 3, .min_exponent = -6, .largest = 448, .keeps_negative_zero = true};
inline constexpr Element kE2M1{.name = "E2M1", .bits = 4, .mantissa_bits = 1, .min_exponent = 0, .largest = 6};

// value = element x block scale x tensor scale, where the tensor scale is an F32.
struct Format {
  Element element;
  int block = 0;  // The values along a row that share a block scale; 0 where there is none.
  Element scale;  // The grid of the block scales.

  // The largest value, in units of the tensor scale.
  constexpr float largest() const { return element.largest * (block > 0 ? scale.largest : 1); }
  constexpr int64_t code_bytes(int64_t values) const { return values * element.bits / 8; }
  constexpr int64_t scale_bytes(int64_t values) const { return block > 0 ? values / block * scale.bits / 8 : 0; }
  bool operator==(const Format&) const = default;
};

inline constexpr Format kFp8{.element = kE4M3};
inline constexpr Format kNvfp4{.element = kE2M1, .block = 16, .scale = kE4M3};

// How an engine rounds activations or its cache: a stored tensor scale, with any block scales made on the fly.
struct StaticRounding {
  Format format;
  float scale = 1;

  bool operator==(const StaticRounding&) const = default;
};

}  // namespace tare
