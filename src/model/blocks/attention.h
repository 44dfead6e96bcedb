#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "model/blocks/cached_attention.h"
#include "model/blocks/norm.h"
#include "model/blocks/rope.h"
#include "model/pass.h"

namespace tare {

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;  // And values.
  int64_t size = 0;
};

struct Attention {
  Heads heads;
  Rope rope;
  int64_t window = 0;         // The keys that a query sees; 0 for all.
  int64_t chunk = 0;          // If not 0, it sees only those in its own run of this many positions.
  double scale = 0;           // Of the scores; 0 for 1 / sqrt(head size).
  double cap = 0;             // If not 0, scores go through cap x tanh(score / cap).
  bool sinks = false;         // Each head has a learned score that joins the softmax.
  std::vector<float> slopes;  // ALiBi's, per head.
  double clip = 0;            // If not 0, the limit of queries, keys and values as they are projected.
  std::function<float(int64_t position)> query_gain;
  int64_t input_width = 0;  // 0 for the stream's.
  bool input_bias = false;
  bool output_bias = false;
  Norm query_norm;  // Per head and before RoPE, unless the flags below say otherwise.
  Norm key_norm;
  bool norm_across_heads = false;
  bool norm_after_rope = false;
  Norm value_norm;              // Per head.
  bool keys_as_values = false;  // The values are the keys as they are projected, and have no module.
  bool gated = false;           // After each head's query comes a gate for that head's outputs.
  // A cache that is lent also goes to the notes, keys and then values, and a borrower has no modules for it.
  CacheUse cache_use = CacheUse::kOwn;
  int64_t first_note = 0;

  // Three modules, or one that holds queries, keys and values in that order.
  std::vector<std::string> input_modules{"q_proj", "k_proj", "v_proj"};
  std::string output_module = "o_proj";
  CacheSpec cache_modules{"k_proj", "v_proj"};
  bool transposed = false;
  std::vector<std::string> buffers{"rotary_emb.inv_freq"};

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes = {}) const;
};

}  // namespace tare
