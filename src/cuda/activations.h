// The activations, and their slopes.
#pragma once

#include "cuda/floats.h"

namespace tare::cuda {

// GELU's tanh form is x sigmoid(kGeluLinear x (1 + kGeluCubic x^2)), since (1 + tanh u) / 2 is the sigmoid of 2u.
inline constexpr float kGeluLinear = 1.59576912F;  // This is 2 sqrt(2 / pi).
inline constexpr float kGeluCubic = 0.044715F;

__device__ inline float gelu_exponent(float x) { return kGeluLinear * x * (1 + (kGeluCubic * x * x)); }

__device__ inline float normal_cdf(float x) {
  constexpr float kRootOfHalf = 0.70710678F;
  return erfcf(-x * kRootOfHalf) / 2;
}

__device__ inline float activated(Activation activation, float x) {
  switch (activation) {
    case Activation::kSilu:
      return x * sigmoid(x);
    case Activation::kGelu:
      return x * normal_cdf(x);
    case Activation::kGeluTanh:
      return x * sigmoid(gelu_exponent(x));
    case Activation::kRelu:
      return keep_nan(x, fmaxf(x, 0));
    case Activation::kReluSquared:
      return fmaxf(x, 0) * x;
    case Activation::kIdentity:
      break;
  }
  return x;
}

// Returns the slope of x sigmoid(exponent), where the exponent has the slope `rise`.
__device__ inline float sigmoid_slope(float x, float exponent, float rise) {
  const float share = sigmoid(exponent);
  return share * (1 + (x * (1 - share) * rise));
}

__device__ inline float activation_slope(Activation activation, float x) {
  constexpr float kPeakDensity = 0.39894228F;  // This is 1 / sqrt(2 pi).
  switch (activation) {
    case Activation::kSilu:
      return sigmoid_slope(x, x, 1);
    case Activation::kGelu:
      return normal_cdf(x) + (x * kPeakDensity * expf(-x * x / 2));
    case Activation::kGeluTanh:
      return sigmoid_slope(x, gelu_exponent(x), kGeluLinear * (1 + (3 * kGeluCubic * x * x)));
    case Activation::kRelu:
      return x > 0 ? 1 : 0;
    case Activation::kReluSquared:
      return 2 * fmaxf(x, 0);
    case Activation::kIdentity:
      break;
  }
  return 1;
}

}  // namespace tare::cuda
