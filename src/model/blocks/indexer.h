// The indexer of DeepSeek-V3.2's sparse attention: a small attention of its own that scores the keys, so that each
// query keeps only the best.
#pragma once

#include <cstdint>

#include "kernels/attention.h"
#include "model/block_api.h"
#include "model/blocks/rope.h"

namespace tare {

struct Indexer {
  int64_t heads = 0;
  int64_t size = 0;
  int64_t query_rank = 0;
  int64_t kept = 0;  // Each query keeps this many keys.
  Rope rope;

  // Both have a row per token: the attention's input, and its compressed queries.
  struct Inputs {
    ConstMatrix stream;
    ConstMatrix compressed;
  };

  void declare(const Scope& scope, const SharedAbsorber& compressed, Inventory& inventory) const;
  // Fills AttentionShape::chosen, with `kept` columns, for an attention that otherwise has this shape.
  void choose(const Scope& scope, Pass& pass, const Batch& batch, const Inputs& inputs, AttentionShape shape,
              Matrix chosen) const;
};

}  // namespace tare
