#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/matrix.h"
#include "kernels/cache_pages.h"

namespace tare {

struct AttentionShape {
  int64_t heads = 0;
  float scale = 1;                // Multiplies each score.
  int64_t window = 0;             // The keys that a query sees, its own included; 0 for all before it.
  int64_t chunk = 0;              // If not 0, a query sees only the keys in its own run of this many positions.
  float cap = 0;                  // If not 0, a score becomes cap x tanh(score / cap).
  std::span<const float> sinks;   // Per head, a score that joins the softmax and brings no value.
  std::span<const float> slopes;  // Per head, what a score loses per position of distance (ALiBi).
  // Sparse attention, if it has columns: per query, the positions of the keys that it keeps, in rising order.
  ConstMatrix chosen;

  // The first key that the query at this position sees.
  int64_t first_seen(int64_t position) const {
    return std::max({int64_t{0}, window > 0 ? position - window + 1 : 0, chunk > 0 ? position / chunk * chunk : 0});
  }
  // Otherwise the query keeps all that it sees, and its row of `chosen` is not read.
  bool chooses(int64_t position) const { return chosen.cols > 0 && position - first_seen(position) >= chosen.cols; }
};

// Causal attention over one sequence, in F32. The queries are those of its last tokens, a row for each with the heads
// side by side.
void attend(ConstMatrix queries, const CachePages& cache, const AttentionShape& shape, Matrix out);

}  // namespace tare
