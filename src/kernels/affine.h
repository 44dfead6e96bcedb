// Rounds whole tensors to one grid of integers, as ONNX's QuantizeLinear does. Each function runs on its caller's
// thread.
#pragma once

#include <cstdint>
#include <span>

namespace tare {

// value = (code - zero) x scale
struct AffineGrid {
  float scale = 1;
  int32_t zero = 0;
  int32_t lowest = 0;  // The codes run from `lowest` to `highest`.
  int32_t highest = 0;

  bool operator==(const AffineGrid&) const = default;
};

// Rounds to the nearest point, with ties to the even multiple of the scale. NaN becomes the lowest. `out` may be `in`.
void round_affine(std::span<const float> in, const AffineGrid& grid, float* out);

struct ValueRange {
  float low = 0;  // The range always includes 0.
  float high = 0;
  bool has_nan = false;
};

ValueRange extent_of(std::span<const float> values);

// Adds each value to its bin, of those that divide [low, high] evenly. The last of `counts` is not a bin, and counts
// the zeros.
void count_in_bins(std::span<const float> values, float low, float high, std::span<int64_t> counts);

}  // namespace tare
