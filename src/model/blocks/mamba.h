// Mamba-2: out_proj(norm(silu(gate) x scan(activation(convolution(x, B, C)), dt))), where in_proj gives the gate, x, B,
// C and dt in that order. It mixes tokens in attention's place, so its linears have that role. See
// kernels/state_space.h for the scan.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/rows.h"
#include "model/block_api.h"
#include "model/blocks/norm.h"

namespace tare {

struct Mamba {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t groups = 0;  // The heads of a group share B and C, and are normalised together.
  int64_t state_size = 0;
  int64_t taps = 0;  // This is the convolution's kernel size.
  Activation activation = Activation::kSilu;
  double dt_min = 0;
  bool input_bias = false;
  bool output_bias = false;
  bool convolution_bias = false;
  Norm norm;
  bool norm_across_groups = false;
  bool norm_before_gate = false;
  std::array<double, 5> scales{1, 1, 1, 1, 1};  // These multiply the parts that in_proj gives.

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
