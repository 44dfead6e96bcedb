// Adam (Kingma and Ba 2014, arXiv:1412.6980) on the host, for values that change by shares of their size.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// `state` has three rows, which start as zeros: each value's stretch, and the two moments of its gradients. Steps count
// from 1. A gradient that is not finite counts as 0.
void take_adam_step(std::span<const float> gradients, double rate, int64_t step, Matrix state);

// Multiplies each of values + offset by 1 + its stretch.
void stretch(std::span<const float> stretches, float offset, std::span<float> values);

}  // namespace tare
