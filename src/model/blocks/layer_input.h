// Gemma's per-layer input: projection(activation(gate(in)) x input). A token's input is its row of a second embedding
// plus a projection of the first. Both hold every layer's part, and each layer reads only its own, so that the inputs
// are never stored.
#pragma once

#include <cstdint>

#include "kernels/rows.h"
#include "model/blocks/norm.h"

namespace tare {

struct LayerInput {
  int64_t layer = 0;
  int64_t layers = 0;
  int64_t size = 0;
  int64_t vocabulary = 0;      // This is the model's vocabulary.
  int64_t own_vocabulary = 0;  // The second embedding has this many rows. Later tokens take its first row.
  Activation activation = Activation::kGeluTanh;
  Norm norm;  // This acts on the projection of the first embedding.

  void declare_shared(const Scope& root, Inventory& inventory) const;
  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const;
  // `scope` is the layer's.
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
