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

  // This is faster where the quotient has its zero point in it already.
  HWY_INLINE Vec nearest(Vec quotient) const
    requires kInteger
  {
    return hn::Clamp(hn::Round(quotient), splat(-largest_ - 1), splat(largest_));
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

// The same interface for kIq4, which has no zero point.
class Iq4Levels {
 public:
  Iq4Levels(const Format& /*format*/, DType /*arithmetic*/) {}

  static HWY_INLINE Vec nearest(Vec quotient) {
    const IntVec below = hn::ConvertInRangeTo(kInts, hn::Min(index_of(quotient), splat(14)));
    const Vec first = level(below);
    const Vec second = level(hn::Add(below, hn::Set(kInts, 1)));
    return hn::IfThenElse(hn::Gt(hn::Add(quotient, quotient), hn::Add(first, second)), second, first);
  }
  static HWY_INLINE Vec nearest(Vec quotient, Vec /*zero*/) { return nearest(quotient); }

  static HWY_INLINE IntVec code(Vec /*quotient*/, Vec level) { return hn::NearestInt(index_of(level)); }

  static HWY_INLINE Vec level(IntVec code) {
    const auto table = hn::LoadDup128(hn::Repartition<int8_t, Floats>(), kIq4Levels.data());
    return hn::ConvertTo(kFloats, hn::ShiftRight<24>(hn::TableLookupBytes(table, hn::ShiftLeft<24>(code))));
  }

 private:
  // This cubic gives each level's index to within a quarter, so the nearest level is on one side of it or the other.
  static HWY_INLINE Vec index_of(Vec quotient) {
    const Vec x = hn::Clamp(quotient, splat(kIq4Levels.front()), splat(kIq4Levels.back()));
    return hn::MulAdd(x, hn::MulAdd(hn::Mul(x, x), splat(-1.3e-6F), splat(0.0815F)), splat(7.9F));
  }
};

// Calls body.operator()<AnyLevels>() with the class that serves the element.
template <class Body>
HWY_INLINE void with_levels(const Element& element, const Body& body) {
  if (element.integer) return body.template operator()<Levels<true>>();
  if (element.nonlinear) return body.template operator()<Iq4Levels>();
  body.template operator()<Levels<false>>();
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
