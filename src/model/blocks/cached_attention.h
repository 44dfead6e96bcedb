// Attends over each sequence of a batch with its KV cache.
#pragma once

#include <string>

#include "kernels/attention_backward.h"
#include "model/block_api.h"

namespace tare {

using AttentionRows = AttentionInputs<const float>;

// Whether later layers attend over the same cache, or an earlier one fills it.
enum class CacheUse : uint8_t { kOwn, kLent, kBorrowed };

// Adds each sequence's keys and values to its cache for `module`, if it has a state, and attends over all that it
// holds. A tape reads the queries and the keys again, so they must not be changed afterwards.
void attend_batch(Pass& pass, const std::string& module, const Batch& batch, const AttentionRows& rows,
                  const CacheShape& cache, const AttentionShape& shape, Matrix out, CacheUse use = CacheUse::kOwn);

}  // namespace tare
