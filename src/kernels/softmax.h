// What perplexity and KL need of a token's logits, gathered one tile of the vocabulary at a time.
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

// KL(p || q) in nats, where p was tallied with q as its other.
inline double kl_divergence(const LogitTally& p, const LogitTally& q) {
  return (p.gap / p.total) + (q.log_partition() - p.log_partition());
}

}  // namespace tare
