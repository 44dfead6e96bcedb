#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "model/blocks/norm.h"
#include "model/pass.h"

namespace tare {

// Gated DeltaNet: out_proj(silu(z) x norm(delta rule(activation(convolution(q, k, v)), b, a))). It mixes tokens in
// attention's place, so its large linears have that role.
struct DeltaNet {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of those.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;  // Of the convolution.
  Activation activation = Activation::kSilu;
  Norm norm;  // Per head.
  // in_proj_qkvz and in_proj_ba are stored whole, with each key head's parts together. Else in_proj_qkv, _z, _b and _a.
  bool interleaved = false;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
