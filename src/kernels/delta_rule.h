// The gated delta rule, by which Gated DeltaNet mixes the tokens of one sequence (Yang et al. 2024, arXiv:2412.06464).
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// The spans have a value per value head. Consecutive value heads share a key head.
struct DeltaRule {
  int64_t key_heads = 1;
  std::span<const float> a_log;
  std::span<const float> dt_bias;
};

// Each matrix has a row per token, with the heads side by side. `beta` and `dt` have a column per value head.
struct DeltaRows {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix beta;
  ConstMatrix dt;
};

// Replaces the values by the outputs. Each value head has a state, which is a matrix. For each token, with query and
// key scaled to length 1:
//   state = state x exp(-exp(A_log) x softplus(dt + dt_bias))
//   state += outer product of key and sigmoid(beta) x (value - key . state)
//   value = query . state / sqrt(key size)
// `states` is [head and key channel][value channel], with no gaps, and is updated in place. If it is empty, the states
// start at 0 and are not kept.
void apply_delta_rule(const DeltaRule& rule, const DeltaRows& rows, Matrix values, Matrix states = {});

}  // namespace tare
