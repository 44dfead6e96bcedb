// An online softmax for perplexity and KL divergence, which takes a token's logits one tile of the vocabulary at a
// time.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "base/matrix.h"

namespace tare {

struct LogitTally {
  float top = std::numeric_limits<float>::lowest();
  int32_t top_token = 0;
  double total = 0;  // The sum of e^(logit - top).
  double gap = 0;    // The sum of e^(logit - top) x (logit - the other model's logit).

  double log_partition() const { return top + std::log(total); }
};

// `logits` has a row per tally, for the tokens from `first_token` on. `other` has the same shape, or is empty.
void tally_logits(ConstMatrix logits, ConstMatrix other, int64_t first_token, std::span<LogitTally> tallies);

// Copies the logit of token targets[i] from row i to picked[i], for the rows whose target lies in this tile.
void pick_logits(ConstMatrix logits, int64_t first_token, std::span<const int32_t> targets, std::span<float> picked);

// Returns KL(p || q) in nats. `p` must have been tallied with q's logits as `other`.
inline double kl_divergence(const LogitTally& p, const LogitTally& q) {
  return (p.gap / p.total) + (q.log_partition() - p.log_partition());
}

}  // namespace tare
