// Kimi Delta Attention: o_proj(sigmoid(g) x norm(delta rule(activation(convolution(q, k, v)), b, f))), where f and g
// each pass through a head's width. Unlike in DeltaNet, f gives each key channel its own decay.
#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "model/block_api.h"
#include "model/blocks/norm.h"

namespace tare {

struct DeltaAttention {
  int64_t heads = 0;
  int64_t size = 0;
  int64_t taps = 0;
  Activation activation = Activation::kSilu;
  Norm norm;  // This acts on each head.

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
