// Gated DeltaNet: out_proj(silu(z) x norm(delta rule(activation(convolution(q, k, v)), b, a))). It mixes tokens in
// attention's place, so its large linears have that role. See kernels/delta_rule.h for the rule.
#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "model/block_api.h"
#include "model/blocks/norm.h"

namespace tare {

struct DeltaNet {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // This is a multiple of key_heads.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;  // This is the convolution's kernel size.
  Activation activation = Activation::kSilu;
  Norm norm;  // This acts on each head.
  // If set, in_proj_qkvz and in_proj_ba are stored whole, with each key head's parts together. Otherwise the modules
  // are in_proj_qkv, in_proj_z, in_proj_b and in_proj_a.
  bool interleaved = false;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
