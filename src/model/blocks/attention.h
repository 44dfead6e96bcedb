// Multi-head and grouped-query attention (Ainslie et al. 2023, arXiv:2305.13245).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/block_api.h"
#include "model/blocks/cached_attention.h"
#include "model/blocks/norm.h"
#include "model/blocks/rope.h"

namespace tare {

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;  // This counts the KV heads.
  int64_t size = 0;
};

struct Attention {
  Heads heads;
  Rope rope;
  int64_t window = 0;         // A query sees this many keys, or all if it is 0.
  int64_t chunk = 0;          // If not 0, a query sees only the keys in its own run of this many positions.
  double scale = 0;           // This multiplies the scores. 0 stands for 1 / sqrt(head size).
  double cap = 0;             // If not 0, scores go through cap x tanh(score / cap).
  bool sinks = false;         // Each head has a learned score that joins the softmax.
  std::vector<float> slopes;  // Each head has a slope under ALiBi (Press et al. 2021, arXiv:2108.12409).
  double clip = 0;            // If not 0, queries, keys and values are clipped to this as they are projected.
  double key_scale = 1;       // This multiplies the keys as they are projected.
  QueryGain query_gain;
  int64_t input_width = 0;  // 0 stands for the stream's width.
  bool input_bias = false;
  bool output_bias = false;
  Norm query_norm;  // These act on each head and before RoPE, unless the flags below say otherwise.
  Norm key_norm;
  bool norm_across_heads = false;
  bool norm_after_rope = false;
  Norm value_norm;              // This acts on each head.
  bool keys_as_values = false;  // The values are the keys as they are projected, and have no module.
  bool gated = false;           // After each head's query comes a gate for that head's outputs.
  // A layer that lends its cache also writes its keys and then its values to the side channels. A layer that borrows
  // one has no modules for keys or values.
  CacheUse cache_use = CacheUse::kOwn;
  int64_t first_side_column = 0;

  // There are three modules, or one that holds queries, keys and values in that order.
  std::vector<std::string> input_modules{"q_proj", "k_proj", "v_proj"};
  std::string output_module = "o_proj";
  CacheSpec cache_modules{"k_proj", "v_proj"};
  bool transposed = false;
  std::vector<std::string> buffers{"rotary_emb.inv_freq"};

  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side = {}) const;
};

}  // namespace tare
