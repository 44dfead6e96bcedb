// Blocks that read the sum which a mixture of experts has left in the side channels.
#pragma once

#include <cstdint>

#include "model/blocks/mlp.h"
#include "model/blocks/norm.h"

namespace tare {

// In Nemotron-H, fc2_latent_proj takes the sum back to the stream's width.
struct LatentUpProjection {
  int64_t latent_width = 0;

  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const;
};

// Gemma 4 computes mlp_norm(mlp(in)) + experts_norm(the sum).
struct MlpBesideExperts {
  Mlp mlp;
  Norm mlp_norm;
  Norm experts_norm;

  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const;
};

}  // namespace tare
