// Attends over each sequence of a batch with its KV cache.
#pragma once

#include <string>

#include "kernels/attention.h"
#include "model/block_api.h"

namespace tare {

// Each matrix has a row per token of the batch, with the heads side by side.
struct AttentionRows {
  ConstMatrix queries;
  ConstMatrix keys;
  ConstMatrix values;
};

// Whether later layers attend over the same cache, or an earlier one fills it.
enum class CacheUse : uint8_t { kOwn, kLent, kBorrowed };

// Adds each sequence's keys and values to its cache for `module`, if it has a state, and attends over all that it
// holds.
void attend_batch(const std::string& module, const Batch& batch, const AttentionRows& rows, const CacheShape& cache,
                  const AttentionShape& shape, Matrix out, CacheUse use = CacheUse::kOwn);

}  // namespace tare
