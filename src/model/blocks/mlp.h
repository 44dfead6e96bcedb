#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

// down(activation(gate(x)) x up(x)), or down(activation(up(x))) where it is not gated.
struct Mlp {
  int64_t width = 0;
  Activation activation = Activation::kSilu;
  bool gated = true;
  bool bias = false;

  // If it is gated, two modules, or one that holds the gate and then up.
  std::vector<std::string> input_modules{"gate_proj", "up_proj"};
  std::string output_module = "down_proj";
  bool transposed = false;
  std::string experts_module;  // If it is a routed expert; see Site.

  void declare(const Scope& scope, Inventory& inventory) const;
  // `out` may be `in`.
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;
};

}  // namespace tare
