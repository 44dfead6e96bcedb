// How Mamba2 mixes the tokens of one sequence. Each matrix of values has a row per token.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// Each column on its own. `taps` has a row per column, whose last value weighs the token itself and whose others
// weigh those before it. The bias may be empty, and `out` may not be `in`.
void convolve_causally(ConstMatrix in, ConstMatrix taps, std::span<const float> bias, Matrix out);

float softplus(float x);

// The spans have a value per head.
struct StateSpace {
  int64_t groups = 1;
  std::span<const float> log_rates;
  std::span<const float> step_biases;
  std::span<const float> skips;
  float least_step = 0;
};

// The selective scan, in place. Each channel u of a head has a state, a vector. For each token:
//   step = max(softplus(steps[head] + step_bias), least_step)
//   state = state x exp(-step x exp(log_rate)) + step x u x writes[group]
//   u = state . reads[group] + skip x u
// `states` is [place in the vector][channel]. It is where they start and end; if it is empty they start at 0.
void scan(const StateSpace& system, ConstMatrix steps, ConstMatrix writes, ConstMatrix reads, Matrix values,
          Matrix states = {});

}  // namespace tare
