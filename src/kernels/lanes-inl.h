// Loops and conversions that the kernels share. Highway compiles this once per SIMD target, hence the guard.
#if defined(TARE_KERNELS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TARE_KERNELS_LANES_INL_H
#undef TARE_KERNELS_LANES_INL_H
#else
#define TARE_KERNELS_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "base/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// At most 16 lanes, so that a vector never spans two blocks of a format.
inline constexpr int64_t kMaxLanes = 16;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Ints = hn::RebindToSigned<Floats>;
using Vec = hn::Vec<Floats>;
using IntVec = hn::Vec<Ints>;
inline constexpr Floats kFloats;
inline constexpr Ints kInts;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(kFloats)); }
HWY_INLINE Vec splat(float value) { return hn::Set(kFloats, value); }

// Min and Max drop NaN, which would hide an overflow from the checks further on.
HWY_INLINE Vec keep_nan(Vec in, Vec result) { return hn::IfThenElse(hn::IsNaN(in), in, result); }

// Highway's own narrowing flushes subnormals to zero on processors with AVX512-BF16, and on those only.
HWY_INLINE auto narrow_to_bf16(Vec values) {
  const hn::RebindToUnsigned<Floats> words;
  const auto bits = hn::BitCast(words, values);
  const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)), hn::Set(words, 0x7FFF));
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FC00000), hn::Add(bits, half));
  return hn::BitCast(hn::Rebind<hwy::bfloat16_t, Floats>(),
                     hn::TruncateTo(hn::Rebind<uint16_t, Floats>(), hn::ShiftRight<16>(rounded)));
}

// The nearest values that the type has.
HWY_INLINE Vec in_type(DType dtype, Vec values) {
  if (dtype == DType::kF32) return values;
  if (dtype == DType::kBf16) return hn::PromoteTo(kFloats, narrow_to_bf16(values));
  return hn::PromoteTo(kFloats, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), values));
}

// Before AVX2, Highway widens F16's infinities and NaNs to numbers from 65536 up.
HWY_INLINE Vec restore_non_finite(Vec from_f16) {
  return hn::Or(from_f16, hn::IfThenElseZero(hn::Ge(hn::Abs(from_f16), splat(65536)), hn::Inf(kFloats)));
}

// One vector's place in arrays of any float type. Past the end, loads give zeros and stores do nothing.
template <bool kWhole>
struct Slot {
  int64_t index;
  size_t count;

  template <class T>
  HWY_INLINE Vec load(const T* array) const {
    const hn::Rebind<T, Floats> stored;
    const auto values = kWhole ? hn::LoadU(stored, array + index) : hn::LoadN(stored, array + index, count);
    if constexpr (std::is_same_v<T, float>) {
      return values;
    } else if constexpr (std::is_same_v<T, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
      return restore_non_finite(hn::PromoteTo(kFloats, values));
    } else {
      return hn::PromoteTo(kFloats, values);
    }
  }

  template <class T>
  HWY_INLINE void store(Vec values, T* array) const {
    const hn::Rebind<T, Floats> stored;
    hn::Vec<decltype(stored)> narrow;
    if constexpr (std::is_same_v<T, float>) {
      narrow = values;
    } else if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
      narrow = narrow_to_bf16(values);
    } else {
      narrow = hn::DemoteTo(stored, values);
    }
    if constexpr (kWhole) {
      hn::StoreU(narrow, stored, array + index);
    } else {
      hn::StoreN(narrow, stored, array + index, count);
    }
  }

  HWY_INLINE Vec zero_past_end(Vec values) const {
    return kWhole ? values : hn::IfThenElseZero(hn::FirstN(kFloats, count), values);
  }
};

template <class Body>
HWY_INLINE void for_each_slot(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + lanes() <= count; index += lanes()) body(Slot<true>{index, 0});
  if (index < count) body(Slot<false>{index, static_cast<size_t>(count - index)});
}

// Adds up term(slot) over `count` values.
template <class Term>
HWY_INLINE float sum_of(int64_t count, const Term& term) {
  Vec sum = splat(0);
  for_each_slot(count, [&](auto slot) HWY_ATTR { sum = hn::Add(sum, slot.zero_past_end(term(slot))); });
  return hn::ReduceSum(kFloats, sum);
}

// Calls body with the bytes as an array of their float type.
template <class Byte, class Body>
HWY_INLINE void with_typed(DType dtype, Byte* bytes, const Body& body) {
  const auto as = [&]<class T>(T) HWY_ATTR {
    body(reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(bytes));
  };
  if (dtype == DType::kBf16) {
    as(hwy::bfloat16_t{});
  } else if (dtype == DType::kF16) {
    as(hwy::float16_t{});
  } else {
    as(float{});
  }
}

HWY_INLINE void widen(DType dtype, const std::byte* from, int64_t count, float* to) {
  with_typed(dtype, from, [&](const auto* typed) HWY_ATTR {
    for_each_slot(count, [&](auto slot) HWY_ATTR { slot.store(slot.load(typed), to); });
  });
}

HWY_INLINE void narrow(const float* from, int64_t count, DType dtype, std::byte* to) {
  with_typed(dtype, to, [&](auto* typed) HWY_ATTR {
    for_each_slot(count, [&](auto slot) HWY_ATTR { slot.store(slot.load(from), typed); });
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
