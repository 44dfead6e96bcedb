#pragma once

#include <cstdint>
#include <optional>

#include "model/blocks/indexer.h"
#include "model/blocks/norm.h"
#include "model/blocks/rope.h"
#include "model/pass.h"

namespace tare {

// DeepSeek's multi-head latent attention. The cache holds one compressed vector and one rotary key per token, from
// which every head's keys and values are expanded.
struct LatentAttention {
  int64_t heads = 0;
  int64_t query_rank = 0;  // 0 if queries come straight from the input.
  int64_t latent_rank = 0;
  int64_t plain_size = 0;   // The part of a query or key that RoPE leaves alone.
  int64_t rotary_size = 0;  // The part after it.
  int64_t value_size = 0;
  Rope rope;
  int64_t window = 0;  // The keys that a query sees; 0 for all.
  double scale = 0;    // Of the scores.
  Norm norm;           // Of both compressed vectors.
  bool bias = false;
  std::optional<Indexer> indexer;
  // If not 0, the notes hold this many chosen keys: its indexer's or, if it has none, an earlier layer's.
  int64_t noted_keys = 0;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes) const;
};

}  // namespace tare
