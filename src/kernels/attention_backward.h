// The gradients of causal attention over whole sequences. The scores are worked out again, some queries at a time.
#pragma once

#include <span>

#include "kernels/attention.h"

namespace tare {

// Each matrix has a row per token, with the heads side by side.
template <class T>
struct AttentionInputs {
  MatrixOf<T> queries;
  MatrixOf<T> keys;
  MatrixOf<T> values;
};

// `gradient` is the loss's by the outputs, and those by the inputs are added to `sums`. Attention must not be sparse.
void attend_backward(const AttentionInputs<const float>& inputs, std::span<const Range> sequences,
                     const CacheShape& sizes, const AttentionShape& shape, ConstMatrix gradient,
                     const AttentionInputs<float>& sums);

// Returns the most bytes that it takes for one sequence and one KV head, which `heads` heads of queries share.
int64_t attend_backward_memory(int64_t length, int64_t heads, int64_t head_size);

}  // namespace tare
