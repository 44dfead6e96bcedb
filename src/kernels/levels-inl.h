// Gives integer and float Elements one interface, for the kernels that take both.
#if defined(TARE_KERNELS_LEVELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TARE_KERNELS_LEVELS_INL_H
#undef TARE_KERNELS_LEVELS_INL_H
#else
#define TARE_KERNELS_LEVELS_INL_H
#endif

#include "kernels/grid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

// A level is a point of the element's grid, before any scale or zero point. A code is the level's bit pattern.
template <bool kInteger>
class Levels {
 public:
  Levels(const Format& format, DType arithmetic)
      : grid_(kInteger ? kE4M3 : format.element),
        largest_(format.element.largest),
        arithmetic_(arithmetic),
        shifts_first_(format.rule == ScaleRule::kCompressedTensors) {}

  HWY_INLINE Vec quotient(Vec value, Vec step) const { return in_type(arithmetic_, hn::Div(value, step)); }

  HWY_INLINE Vec nearest(Vec quotient, Vec zero) const {
    if constexpr (kInteger) {
      const Vec level =
          shifts_first_ ? hn::Round(in_type(arithmetic_, hn::Add(quotient, zero))) : hn::Add(hn::Round(quotient), zero);
      return hn::Clamp(level, splat(-largest_ - 1), splat(largest_));
    } else {
      return hn::CopySignToAbs(grid_.round_magnitude(hn::Abs(quotient)), quotient);
    }
  }

  HWY_INLINE IntVec code(Vec quotient, Vec level) const {
    if constexpr (kInteger) {
      return hn::And(hn::ConvertInRangeTo(kInts, level), hn::Set(kInts, (2 * static_cast<int>(largest_)) + 1));
    } else {
      return grid_.encode(quotient);
    }
  }

  HWY_INLINE Vec level(IntVec code) const {
    if constexpr (kInteger) {
      const IntVec sign = hn::Set(kInts, static_cast<int>(largest_) + 1);
      return hn::ConvertTo(kFloats, hn::Sub(hn::Xor(code, sign), sign));
    } else {
      return grid_.decode(code);
    }
  }

 private:
  Grid grid_;
  float largest_;
  DType arithmetic_;
  bool shifts_first_;
};

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
