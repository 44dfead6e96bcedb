// LFM2's gated short convolution: out_proj(C x conv(B x X)), where in_proj gives B, C and X in that order. It mixes
// tokens in attention's place, so its linears have that role.
#pragma once

#include <cstdint>

#include "model/block_api.h"

namespace tare {

struct ShortConvolution {
  int64_t taps = 0;
  bool bias = false;  // The convolution and both linears have one.

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
