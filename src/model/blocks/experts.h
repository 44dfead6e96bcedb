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

// A mixture of experts. It can also be run in steps, route() and prepare() for every token and then run_expert() for
// each expert, so that only one expert's weights are needed at a time.
struct Experts {
  int64_t count = 0;
  Mlp expert;  // With a bias, the router has one too.
  Routing routing;
  bool weighs_input = false;  // A token's weight multiplies the expert's input instead of its output.
  // Engines load all the experts from two tensors, gate_up_proj and down_proj, with the inputs on the middle axis.
  bool stacked = false;
  std::optional<ClippedGate> clipped_gate;  // Only if they are stacked.
  std::string router_module = "gate";
  std::string selection_bias;  // Its tensor; empty for none. See Routing::Learned.
  // Gemma's: the router's input is multiplied by router.scale / sqrt(width), and a weight by router.per_expert_scale.
  bool scaled_router = false;
  std::string input_gain;    // A norm whose gain, alone, multiplies the experts' input; empty for none.
  int64_t latent_width = 0;  // If not 0, fc1_latent_proj narrows the experts' input to this.
  // The experts' sum goes to the start of the notes, where the next branch takes it up, and not to the output.
  bool sums_into_notes = false;
  std::optional<Mlp> shared;  // Every token goes through it.
  std::string shared_module = "shared_experts";
  std::string shared_gate;  // A linear whose sigmoid weighs the shared expert; empty for none.

  // Of an expert's input and output, where the stream has `width`.
  int64_t expert_width(int64_t width) const { return latent_width > 0 ? latent_width : width; }
  int64_t weights_per_expert(int64_t width) const {
    return (expert.gated ? 3 : 2) * expert_width(width) * expert.width;
  }
  // Those of a token's row that get the experts' sum.
  Range sum_columns(int64_t width) const { return {sums_into_notes ? width : 0, expert_width(width)}; }

  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes) const;

  // Adds the rows, as tokens from `first_token` on, to the assignments. `out` gets the shared expert's part.
  void route(const Scope& scope, Pass& pass, ConstMatrix in, int64_t first_token, Assignments& assignments,
             Matrix out) const;
  // Turns the block's input into the experts', which it returns: the first columns of the same rows.
  Matrix prepare(const Scope& scope, Pass& pass, Matrix rows) const;
  // Replaces each row, the input of the token in `choices` at its index, by what the expert adds for that token.
  void run_expert(const Scope& scope, Pass& pass, int64_t index, std::span<const Choice> choices, Matrix rows) const;
};

}  // namespace tare
