// The parts of the activations that their gradients share. Highway compiles this once per SIMD target, hence the guard.
#if defined(TARE_KERNELS_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TARE_KERNELS_ACTIVATIONS_INL_H
#undef TARE_KERNELS_ACTIVATIONS_INL_H
#else
#define TARE_KERNELS_ACTIVATIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

// x / (1 + e^-slope)
HWY_INLINE Vec times_sigmoid(Vec x, Vec slope) {
  constexpr float kLargestExponent = 88;
  return hn::Div(x, hn::Add(splat(1), hn::Exp(kFloats, hn::Min(hn::Neg(slope), splat(kLargestExponent)))));
}

// The normal distribution's tail is by Abramowitz and Stegun 7.1.26, which is within 1.5e-7 of erf.
HWY_INLINE Vec normal_cdf(Vec x) {
  const Vec z = hn::Mul(hn::Abs(x), splat(std::numbers::sqrt2_v<float> / 2));
  const Vec t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  Vec series = splat(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, splat(term));
  }
  const Vec tail = hn::Mul(hn::Mul(series, splat(0.5F)), hn::Exp(kFloats, hn::Neg(hn::Mul(z, z))));
  return hn::IfThenElse(hn::IsNegative(x), tail, hn::Sub(splat(1), tail));
}

// GELU's tanh form is x sigmoid(kGeluLinear x + kGeluCubic x^3), since (1 + tanh u) / 2 is the sigmoid of 2u.
inline constexpr float kGeluLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

HWY_INLINE Vec gelu_exponent(Vec x) {
  return hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(kGeluCubic), splat(kGeluLinear)));
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
