#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "model/blocks/norm.h"
#include "model/pass.h"

namespace tare {

// Mamba2: out_proj(norm(silu(gate) x scan(activation(convolution(x, B, C)), steps))), where in_proj gives the gate,
// x, B, C and the steps in that order. It mixes tokens in attention's place, so its linears have that role.
struct Mamba {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t groups = 0;  // Of heads, which share B and C and are normalised together.
  int64_t state_size = 0;
  int64_t taps = 0;  // Of the convolution.
  Activation activation = Activation::kSilu;
  double least_step = 0;
  bool bias = false;  // Of the linears.
  bool convolution_bias = false;
  Norm norm;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
