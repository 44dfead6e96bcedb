#pragma once

#include <cstdint>

#include "kernels/attention.h"
#include "model/blocks/rope.h"
#include "model/pass.h"

namespace tare {

// DeepSeek's sparse attention: a small attention of its own that scores the keys, so that a query keeps only the best.
struct Indexer {
  int64_t heads = 0;
  int64_t size = 0;
  int64_t query_rank = 0;
  int64_t kept = 0;  // Keys per query.
  Rope rope;

  // Of a row per token: the attention's input, and its compressed queries.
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
