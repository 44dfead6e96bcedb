// The backward forms of the kernels that treat each row on its own. A `gradient` is the loss's by a kernel's outputs,
// and becomes that by its inputs.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/attention.h"
#include "kernels/rows.h"

namespace tare {

void normalize_backward(ConstMatrix in, const Normalization& how, Matrix gradient);
// `gate` is from before the activation. If there is an `up`, its gradient is added to `up_gradient`.
void activate_backward(Activation activation, ConstMatrix gate, ConstMatrix up, Matrix gradient, Matrix up_gradient);
// Adds to `pairs_gradient`.
void activate_clipped_pairs_backward(ConstMatrix pairs, float slope, float limit, ConstMatrix gradient,
                                     Matrix pairs_gradient);
void clip_backward(ConstMatrix in, float limit, Matrix gradient);

// Multiplies the two element by element, and adds each block's sum to its place. Blocks at the edges may be partial.
void add_block_products(ConstMatrix first, ConstMatrix second, int64_t block_rows, int64_t block_cols, Matrix sums);

// A matrix of scores has a row for each of these queries in each of some consecutive heads, and a column per key.
struct ScoredKeys {
  int64_t first_head;
  Range queries;  // These two are positions in their sequence.
  int64_t first_key;
};
// `scores` holds the products of queries and keys, and becomes the attention's weights.
void softmax_backward(const AttentionShape& shape, const ScoredKeys& place, Matrix scores, Matrix gradient);

// Replaces a tile of a model's logits by the gradient of KL(source || model) by them, from before any soft cap. A row's
// log partitions are those of the whole vocabulary.
void kl_backward(ConstMatrix source_logits, std::span<const float> source_partitions, std::span<const float> partitions,
                 float cap, Matrix logits);

}  // namespace tare
