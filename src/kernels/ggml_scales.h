// The scales that are tried for a block of one of ggml's types. The CPU's loops and CUDA's kernels share this scalar
// code, which has no branch on a value, so that the compiler vectorizes a loop over blocks.
#pragma once

#include <algorithm>
#include <cmath>

#include "formats/format.h"

#ifdef __CUDACC__
#define TARE_ON_BOTH __host__ __device__
#else
#define TARE_ON_BOTH __attribute__((always_inline))
#endif

namespace tare {

// It holds a block's scale and minimum, or the units that a super-block has for those.
struct ScaleAndMinimum {
  float scale;
  float minimum;
};

// A block's error is a jagged function of its scale, with a dip wherever many weights fall near levels. The candidates
// therefore follow low-discrepancy sequences, which cover their range evenly however many are tried.
class GgmlScales {
 public:
  // This says how far a candidate moves the ends of the grid inwards from the block's extremes, in steps.
  struct Clipping {
    float low;
    float high;
    float sign;  // If this is -1, the grid is mirrored.
  };

  explicit GgmlScales(const Format& format)
      : has_minimum_(format.minimum),
        has_units_(format.scale_bits > 0),
        is_nonlinear_(format.element.nonlinear),
        steps_(static_cast<float>((1 << format.element.bits) - 1)),
        // Q8_0 leaves -128 unused by its plain scale, as ggml does.
        reach_(is_nonlinear_ || format.element.bits == 8 ? 127 : format.element.largest + 1),
        largest_unit_(static_cast<float>(has_minimum_ ? (1 << format.scale_bits) - 1 : (1 << format.scale_bits) / 2)),
        headroom_(format.scale_bits > 4 ? 1.05F : 0.95F) {}

  static int64_t candidate_count(const Format& format) { return format.minimum ? 64 : 32; }

  // Candidate 0 clips nothing.
  TARE_ON_BOTH Clipping clipping(int64_t candidate) const {
    if (candidate == 0) return {0, 0, 1};
    if (has_minimum_) {
      const float least = -0.15F - (steps_ / 50);
      const float span = 0.7F + (lower(steps_, 15) / 50) - least;
      return {least + (span * fraction(candidate, 0.7548777F)), least + (span * fraction(candidate, 0.5698403F)), 1};
    }
    // IQ4's two halves differ, so its mirror image is a second grid.
    if (is_nonlinear_) return {-30 + (60 * fraction(candidate / 2, 0.618034F)), 0, candidate % 2 == 0 ? 1.0F : -1.0F};
    const float least = -0.6F - (reach_ / 9);
    return {least + ((1.3F - least) * fraction(candidate, 0.618034F)), 0, 1};
  }

  // The extremes are the super-block's, and `widest` is the largest range of one of its blocks.
  TARE_ON_BOTH ScaleAndMinimum units(float low, float high, float widest) const {
    const float share = headroom_ / largest_unit_;
    if (has_minimum_) return {as_f16(widest / steps_ * share), -as_f16(-low * share)};
    // The largest scale becomes the lowest integer, since there is one more of those below zero.
    const float unit = as_f16(higher(-low, high) / reach_ * share);
    return {-low > high ? -unit : unit, 0};
  }

  // `low` is at most 0. The result is exact in the stored types, and its scale is never 0.
  TARE_ON_BOTH ScaleAndMinimum candidate(float low, float high, ScaleAndMinimum units, Clipping clipping) const {
    if (has_minimum_) {
      const float step = (high - low) / steps_;
      const float wanted = low + (clipping.low * step);
      const float minimum = has_units_ ? multiple(wanted, units.minimum, 0, largest_unit_) : nearest_f16(wanted);
      const float scale = (high - (clipping.high * step) - minimum) / steps_;
      return {has_units_ ? multiple(scale, units.scale, 1, largest_unit_) : as_f16(scale), minimum};
    }
    const float sign = -low > high ? clipping.sign : -clipping.sign;
    const float size = higher(-low, high) / (reach_ + clipping.low);
    if (!has_units_) return {sign * as_f16(size), 0};
    const float unit = higher(units.scale, -units.scale);
    return {sign * multiple(size, unit, 1, sign * units.scale < 0 ? largest_unit_ : largest_unit_ - 1), 0};
  }

 private:
  TARE_ON_BOTH static float lower(float first, float second) { return first < second ? first : second; }
  TARE_ON_BOTH static float higher(float first, float second) { return first > second ? first : second; }
  TARE_ON_BOTH static float fraction(int64_t index, float step) {
    const float sum = 0.5F + (static_cast<float>(index) * step);
    return sum - static_cast<float>(static_cast<int>(sum));
  }

  TARE_ON_BOTH static float multiple(float value, float unit, float least, float most) {
    constexpr float kRounder = 0x1.8p23F;
    return ((lower(higher(value / unit, least), most) + kRounder) - kRounder) * unit;
  }

  // Adding 2^13 times the magnitude, or 0.75 among the subnormals, leaves F16's bits. It saturates.
  TARE_ON_BOTH static float nearest_f16(float value) {
    const float clipped = lower(higher(value, -65504.0F), 65504.0F);
    const float split = clipped * 8193;
    const float normal = split - (split - clipped);
    const float subnormal = (clipped + 0.75F) - 0.75F;
    return higher(clipped, -clipped) < 0x1p-14F ? subnormal : normal;
  }
  TARE_ON_BOTH static float as_f16(float size) { return nearest_f16(higher(size, 0x1p-24F)); }

  bool has_minimum_;
  bool has_units_;
  bool is_nonlinear_;
  float steps_;
  float reach_;  // Without a minimum, the plain scale puts the largest magnitude at this level, below zero.
  float largest_unit_;
  float headroom_;
};

}  // namespace tare
