// Blocks that take up the sum which a mixture of experts has left in the notes.
#pragma once

#include <cstdint>

#include "model/blocks/mlp.h"
#include "model/blocks/norm.h"

namespace tare {

// Nemotron's: fc2_latent_proj takes the sum back to the stream's width.
struct Widening {
  int64_t latent_width = 0;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes) const;
};

// Gemma's: mlp_norm(mlp(in)) + experts_norm(the sum).
struct MlpBesideExperts {
  Mlp mlp;
  Norm mlp_norm;
  Norm experts_norm;

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes) const;
};

}  // namespace tare
