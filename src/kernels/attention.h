#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

struct AttentionShape {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  float scale = 1;                // Multiplies each score.
  int64_t window = 0;             // The keys that a query sees, its own included; 0 for all before it.
  int64_t chunk = 0;              // If not 0, a query sees only the keys in its own run of this many positions.
  float cap = 0;                  // If not 0, a score becomes cap x tanh(score / cap).
  std::span<const float> sinks;   // Per head, a score that joins the softmax and brings no value.
  std::span<const float> slopes;  // Per head, what a score loses per position of distance (ALiBi).
};

// Causal attention over one sequence, in F32, with memory linear in its length. Each matrix has a row per token and
// its heads side by side. With fewer queries than keys, the queries are those of the last tokens.
void attend(ConstMatrix queries, ConstMatrix keys, ConstMatrix values, const AttentionShape& shape, Buffer& scratch,
            Matrix out);

}  // namespace tare
