// How Gated DeltaNet mixes the tokens of one sequence.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// The spans have a value per value head. Consecutive value heads share a key head.
struct DeltaRule {
  int64_t key_heads = 1;
  std::span<const float> log_rates;
  std::span<const float> step_biases;
};

// A row per token, with the heads side by side. Strengths and steps have a column per value head.
struct DeltaRows {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix strengths;
  ConstMatrix steps;
};

// In place. Each value head has a state, a matrix. For each token, with query and key scaled to length 1:
//   state = state x exp(-exp(log_rate) x softplus(step + step_bias))
//   state += outer product of key and sigmoid(strength) x (value - key . state)
//   value = query . state / sqrt(key size)
// `states` is [head and key channel][value channel], with no gaps. It is where they start and end; if it is empty they
// start at 0.
void apply_delta_rule(const DeltaRule& rule, const DeltaRows& rows, Matrix values, Matrix states = {});

}  // namespace tare
