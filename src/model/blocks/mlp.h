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
  double gate_scale = 1;  // This multiplies the gate before its activation.
  double limit = 0;       // If not 0, up is clipped to this, and the gate only from above.

  // A gated MLP has two modules, or one that holds the gate and then up.
  std::vector<std::string> input_modules{"gate_proj", "up_proj"};
  std::string output_module = "down_proj";
  std::string fused_module = "gate_up_proj";  // Engines make this of two input modules.
  bool transposed = false;
  std::string experts_module;  // This is set in a routed expert; see Site::experts_module.

  bool is_taped() const { return limit == 0; }
  void declare(const Scope& scope, Inventory& inventory) const;
  // `out` may be `in`.
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
