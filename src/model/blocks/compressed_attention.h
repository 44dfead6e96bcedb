// DeepSeek-V4's attention. All heads share one vector per token, which is both key and value. A query sees a short
// window of those, and one compressed entry for each whole run of tokens up to it, of which an indexer may keep only
// the best.
#pragma once

#include <cstdint>

#include "model/block_api.h"
#include "model/blocks/norm.h"
#include "model/blocks/rope.h"

namespace tare {

struct CompressedAttention {
  // An attention that has no indexer has no such heads.
  struct Index {
    int64_t heads = 0;
    int64_t size = 0;
    int64_t kept = 0;
  };

  int64_t heads = 0;
  int64_t size = 0;
  int64_t rotary_size = 0;  // RoPE rotates this last part of a head, also in the indexer.
  int64_t query_rank = 0;
  int64_t output_groups = 0;  // The heads of each group go through their own rows of wo_a.
  int64_t output_rank = 0;
  int64_t window = 0;
  int64_t run = 0;  // This many tokens make an entry, or none do if it is 0. With an indexer, the runs overlap.
  Index index;
  Rope rope;
  Norm norm;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
