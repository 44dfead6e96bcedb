#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "model/blocks/mlp.h"
#include "model/blocks/router.h"

namespace tare {

// GPT-OSS's activation; see activate_clipped_pairs.
struct ClippedGate {
  double slope;
  double limit;
};

// A mixture of experts. It can also be run in two steps, route() for every token and then run_expert() for each
// expert, so that only one expert's weights are needed at a time.
struct Experts {
  int64_t count = 0;
  Mlp expert;  // With a bias, the router has one too.
  Routing routing;
  bool weighs_input = false;  // A token's weight multiplies the expert's input instead of its output.
  // Engines load all the experts from two tensors, gate_up_proj and down_proj, with the inputs on the middle axis.
  bool stacked = false;
  std::optional<ClippedGate> clipped_gate;  // Only if they are stacked.
  std::string router_module = "gate";
  std::optional<Mlp> shared;  // Every token goes through it.
  std::string shared_module = "shared_experts";

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const;

  // Adds the rows, as tokens from `first_token` on, to the assignments. `out` gets the shared expert's part.
  void route(const Scope& scope, Pass& pass, ConstMatrix in, int64_t first_token, Assignments& assignments,
             Matrix out) const;
  // Replaces each row, the input of the token in `choices` at its index, by what the expert adds for that token.
  void run_expert(const Scope& scope, Pass& pass, int64_t index, std::span<const Choice> choices, Matrix rows) const;
};

}  // namespace tare
