// An MLP: down(activation(gate(x)) x up(x)), or down(activation(up(x))) if it is not gated.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/rows.h"
#include "model/block_api.h"

namespace tare {

struct Mlp {
  int64_t width = 0;
  Activation activation = Activation::kSilu;
  bool gated = true;
  bool bias = false;

  // A gated MLP has two modules, or one that holds the gate and then up.
  std::vector<std::string> input_modules{"gate_proj", "up_proj"};
  std::string output_module = "down_proj";
  bool transposed = false;
  std::string experts_module;  // This is set in a routed expert; see Site::experts_module.

  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const;
  // `out` may be `in`.
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
