// Multi-head latent attention (DeepSeek-AI 2024, arXiv:2405.04434). The cache holds one compressed vector and one
// rotary key per token, from which every head's keys and values are expanded.
#pragma once

#include <cstdint>
#include <optional>

#include "model/block_api.h"
#include "model/blocks/indexer.h"
#include "model/blocks/norm.h"
#include "model/blocks/rope.h"

namespace tare {

struct LatentAttention {
  int64_t heads = 0;
  int64_t query_rank = 0;  // This is 0 if queries come straight from the input.
  int64_t latent_rank = 0;
  int64_t plain_size = 0;   // RoPE leaves this first part of a query or key alone.
  int64_t rotary_size = 0;  // RoPE rotates this part, which follows it.
  int64_t value_size = 0;
  Rope rope;
  int64_t window = 0;  // A query sees this many keys, or all if it is 0.
  double scale = 0;    // This multiplies the scores.
  Norm norm;           // Both compressed vectors have a norm of this kind.
  bool bias = false;
  QueryGain query_gain;
  std::optional<Indexer> indexer;
  // If not 0, the side channels hold this many chosen keys: this layer's or, if it has no indexer, an earlier layer's.
  int64_t shared_keys = 0;

  bool is_taped() const { return !indexer && shared_keys == 0; }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const;
};

}  // namespace tare
