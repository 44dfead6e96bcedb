// The causal convolution and the selective scan of Mamba-2 (Dao and Gu 2024, arXiv:2405.21060). Each matrix of values
// has a row per token of one sequence.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// Convolves each column on its own. `taps` has a row per column, whose last value weights the token itself and whose
// others weight the tokens before it. It lies on the host, without gaps. The bias may be empty, and `out` may not be
// `in`.
void convolve_causally(ConstMatrix in, ConstMatrix taps, std::span<const float> bias, Matrix out);

float softplus(float x);

// The spans have a value per head.
struct StateSpace {
  int64_t groups = 1;
  std::span<const float> a_log;
  std::span<const float> dt_bias;
  std::span<const float> d;
  float dt_min = 0;
};

// Replaces the values by the outputs. Each channel u of a head has a state, which is a vector. For each token:
//   delta = max(softplus(dt[head] + dt_bias), dt_min)
//   state = state x exp(-delta x exp(A_log)) + delta x u x B[group]
//   u = state . C[group] + D x u
// `states` is [index in the vector][channel], and is updated in place. If it is empty, the states start at 0 and are
// not kept.
void scan(const StateSpace& system, ConstMatrix dt, ConstMatrix b, ConstMatrix c, Matrix values, Matrix states = {});

}  // namespace tare
