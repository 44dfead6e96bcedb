// Causal softmax attention over a paged KV cache, with the variants that the model families need.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/matrix.h"
#include "kernels/cache_pages.h"

namespace tare {

struct AttentionShape {
  int64_t heads = 0;
  float scale = 1;                // This multiplies each score.
  int64_t window = 0;             // A query sees this many keys, its own included, or all if it is 0.
  int64_t chunk = 0;              // If not 0, a query sees only the keys in its own run of this many positions.
  float cap = 0;                  // If not 0, a score becomes cap x tanh(score / cap).
  std::span<const float> sinks;   // Each head's sink is a score that joins the softmax and brings no value.
  std::span<const float> slopes;  // A score loses its head's slope per position of distance (ALiBi).
  // If this has columns, attention is sparse: each query's row lists the positions of the keys that it keeps, in
  // ascending order.
  ConstMatrix chosen;
  DType compute = DType::kF32;  // With BF16, attend_on_amx() may take the products in that type.

  // Returns the position of the first key that the query at `position` sees.
  int64_t first_seen(int64_t position) const {
    return std::max({int64_t{0}, window > 0 ? position - window + 1 : 0, chunk > 0 ? position / chunk * chunk : 0});
  }
  // Whether the query sees more keys than it may keep. If not, its row of `chosen` is not read.
  bool chooses(int64_t position) const { return chosen.cols > 0 && position - first_seen(position) >= chosen.cols; }
};

// Attends over one sequence, in F32. The queries are those of its last tokens, a row for each with the heads side by
// side.
void attend(ConstMatrix queries, const CachePages& cache, const AttentionShape& shape, Matrix out);

// Attends over several sequences, each of which has one row: the query of its cache's last token.
void attend_last_tokens(ConstMatrix queries, std::span<const CachePages* const> caches, const AttentionShape& shape,
                        Matrix out);

// Attends over a whole sequence without a cache, with BF16 products on AMX. It returns false, and does nothing, on
// other processors and for the kinds of attention that only attend() has. `out` may be `values`.
bool attend_on_amx(ConstMatrix queries, ConstMatrix keys, ConstMatrix values, const CacheShape& sizes,
                   const AttentionShape& shape, Matrix out);

// Fills `chosen` for the last tokens of one sequence. A key scores the sum, over the query's heads, of the head's
// weight x relu(query . key), and the query keeps the top chosen.cols. `keys` has one head, and `weights` a column per
// head.
void choose_keys(ConstMatrix queries, ConstMatrix weights, const CachePages& keys, const AttentionShape& shape,
                 Matrix chosen);

}  // namespace tare
