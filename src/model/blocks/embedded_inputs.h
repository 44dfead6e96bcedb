// Takes the inputs of a batch's embedded samples into the model; see EmbeddedSample.
#pragma once

#include <cstdint>

#include "model/block_api.h"

namespace tare {

// Overwrites the rows of those samples by their embeddings times the factor.
void take_embeddings(const Batch& batch, double factor, Matrix rows);

// Qwen3-VL adds features from inside its tower to the stream after each of its first layers (DeepStack; Meng et al.
// 2024, arXiv:2406.04334). This block gives them, and 0 for text.
struct DeepInputs {
  int64_t layer = 0;

  static bool is_taped() { return true; }
  static void declare(const Scope& /*scope*/, Inventory& /*inventory*/) {}
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
