// The gated delta rule, by which Gated DeltaNet mixes the tokens of one sequence (Yang et al. 2024, arXiv:2412.06464).
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// `a_log` has a value per value head, and `dt_bias` one per column of `dt`. Consecutive value heads share a key head.
struct DeltaRule {
  int64_t key_heads = 1;
  std::span<const float> a_log;
  std::span<const float> dt_bias;
};

// Each matrix has a row per token, with the heads side by side. `beta` has a column per value head, and so
// has `dt`, unless each key channel has its own decay (Kimi Team 2025, arXiv:2510.26692). No heads then share keys.
struct DeltaRows {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix beta;
  ConstMatrix dt;

  bool decays_by_channel() const { return dt.cols != beta.cols; }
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
