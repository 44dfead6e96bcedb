// Rounding to a float Element and packing its codes. Search, simulation and export all share this one rule.
#if defined(TARE_KERNELS_GRID_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TARE_KERNELS_GRID_INL_H
#undef TARE_KERNELS_GRID_INL_H
#else
#define TARE_KERNELS_GRID_INL_H
#endif

#include <bit>
#include <cmath>

#include "formats/format.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

inline constexpr hn::Rebind<uint8_t, Floats> kBytes;

HWY_INLINE IntVec load_codes(const uint8_t* at) { return hn::PromoteTo(kInts, hn::LoadU(kBytes, at)); }
HWY_INLINE void store_codes(IntVec codes, uint8_t* at) {
  hn::StoreU(hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<Floats>(), codes)), kBytes, at);
}

// The two functions below work in runs of this many codes, so their arrays need room for whole runs.
inline constexpr int64_t kNibbleRun = 128;

HWY_INLINE void pack_nibbles(uint8_t* codes, int64_t count) {
  const hn::CappedTag<uint16_t, kNibbleRun / 4> pairs;
  const hn::Rebind<uint8_t, decltype(pairs)> packed;
  for (int64_t i = 0; i < count / 2; i += static_cast<int64_t>(hn::Lanes(pairs))) {
    const auto pair = hn::LoadU(pairs, reinterpret_cast<const uint16_t*>(codes) + i);
    hn::StoreU(hn::TruncateTo(packed, hn::Or(pair, hn::ShiftRight<4>(pair))), packed, codes + i);
  }
}

HWY_INLINE void unpack_nibbles(const uint8_t* from, int64_t count, uint8_t* to) {
  const hn::CappedTag<uint8_t, kNibbleRun / 2> bytes;
  for (int64_t i = 0; i < count / 2; i += static_cast<int64_t>(hn::Lanes(bytes))) {
    const auto pair = hn::LoadU(bytes, from + i);
    hn::StoreInterleaved2(hn::And(pair, hn::Set(bytes, 15)), hn::ShiftRight<4>(pair), bytes, to + (2 * i));
  }
}

// Adding 2^23 grid steps to a magnitude makes the processor round it to a whole step, ties to even, and leaves the
// number of steps in the low bits of the sum.
class Grid {
 public:
  explicit Grid(const Element& element)
      : largest_(element.largest),
        dropped_bits_(kMantissaBits - element.mantissa_bits),
        smallest_normal_((kBias + element.min_exponent) << kMantissaBits),
        first_normal_code_(1 << element.mantissa_bits),
        sign_(1 << (element.bits - 1)),
        smallest_(std::ldexp(1.0F, element.min_exponent - element.mantissa_bits)),
        keeps_negative_zero_(element.keeps_negative_zero) {}

  float smallest() const { return smallest_; }
  int largest_code() const {
    return ((std::bit_cast<int32_t>(largest_) - smallest_normal_) >> dropped_bits_) + first_normal_code_;
  }

  HWY_INLINE Vec round_magnitude(Vec magnitude) const {
    const Vec clipped = hn::Min(magnitude, splat(largest_));
    const Vec offset = offset_for(binade(clipped));
    return hn::Sub(hn::Add(clipped, offset), offset);
  }

  HWY_INLINE Vec round(Vec value) const {
    return keep_nan(value, hn::CopySignToAbs(round_magnitude(hn::Abs(value)), value));
  }

  HWY_INLINE IntVec encode(Vec value) const {
    const Vec clipped = hn::Min(hn::Abs(value), splat(largest_));
    const IntVec power = binade(clipped);
    const Vec offset = offset_for(power);
    const IntVec steps = hn::Sub(bits(hn::Add(clipped, offset)), bits(offset));
    const IntVec code = hn::Add(steps, hn::ShiftRightSame(hn::Sub(power, whole(smallest_normal_)), dropped_bits_));
    const auto negative = keeps_negative_zero_ ? hn::IsNegative(value) : hn::Lt(value, splat(0));
    return hn::Or(code, hn::IfThenElseZero(hn::RebindMask(kInts, negative), whole(sign_)));
  }

  // A code past the largest value, as E4M3's 0x7F, gives NaN.
  HWY_INLINE Vec decode(IntVec code) const {
    const IntVec index = hn::And(code, whole(sign_ - 1));
    const IntVec above_normal = hn::Sub(index, whole(first_normal_code_));
    const Vec normal =
        hn::BitCast(kFloats, hn::Add(hn::ShiftLeftSame(above_normal, dropped_bits_), whole(smallest_normal_)));
    const Vec subnormal = hn::Mul(hn::ConvertTo(kFloats, index), splat(smallest_));
    Vec magnitude = hn::IfThenElse(hn::RebindMask(kFloats, hn::IsNegative(above_normal)), subnormal, normal);
    magnitude = hn::IfThenElse(hn::Gt(magnitude, splat(largest_)), hn::NaN(kFloats), magnitude);
    return hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(index, code)), magnitude, hn::Neg(magnitude));
  }

 private:
  static constexpr int kMantissaBits = 23;
  static constexpr int kBias = 127;
  static constexpr int32_t kExponentMask = 0x7F800000;

  static HWY_INLINE IntVec whole(int32_t value) { return hn::Set(kInts, value); }
  static HWY_INLINE IntVec bits(Vec value) { return hn::BitCast(kInts, value); }

  // Returns the bits of the power of two at or below the magnitude. Subnormals share the first binade's step.
  HWY_INLINE IntVec binade(Vec magnitude) const {
    return hn::Max(hn::And(bits(magnitude), whole(kExponentMask)), whole(smallest_normal_));
  }
  HWY_INLINE Vec offset_for(IntVec power) const {
    return hn::BitCast(kFloats, hn::Add(power, whole(dropped_bits_ << kMantissaBits)));
  }

  float largest_;
  int dropped_bits_;
  int32_t smallest_normal_;
  int32_t first_normal_code_;
  int32_t sign_;
  float smallest_;
  bool keeps_negative_zero_;
};

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
