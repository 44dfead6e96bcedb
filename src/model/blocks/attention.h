#pragma once

#include <cstdint>
#include <string>
#include <vector>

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
  int64_t window = 0;  // The keys that a query sees; 0 for all.
  double scale = 0;    // Of the scores; 0 for 1 / sqrt(head size).
  bool input_bias = false;
  bool output_bias = false;
  Norm query_norm;  // Per head, before RoPE.
  Norm key_norm;

  // Three modules, or one that holds queries, keys and values in that order.
  std::vector<std::string> input_modules{"q_proj", "k_proj", "v_proj"};
  std::string output_module = "o_proj";
  CacheSpec cache_modules{"k_proj", "v_proj"};
  bool transposed = false;
  std::vector<std::string> buffers{"rotary_emb.inv_freq"};

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
