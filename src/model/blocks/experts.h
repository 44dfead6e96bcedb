// A mixture of experts, and the pass that takes tokens through one.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/routing.h"
#include "model/blocks/mlp.h"

namespace tare {

// The parameters of GPT-OSS's activation; see activate_clipped_pairs.
struct ClippedGate {
  double slope;
  double limit;
};

struct Experts {
  int64_t count = 0;
  Mlp expert;  // If the experts have biases, the router has one too.
  Routing routing;
  bool weighs_input = false;  // A token's weight multiplies the expert's input instead of its output.
  // Engines load all the experts from two tensors, gate_up_proj and down_proj, with the inputs on the middle axis.
  bool stacked = false;
  std::optional<ClippedGate> clipped_gate;  // Only stacked experts can have this.
  std::string router_module = "gate";
  std::string selection_bias;          // This names the tensor of Routing::Learned::bias, or is empty.
  bool selection_bias_is_row = false;  // It is stored as a matrix of one row.
  // This names a table of each token's experts, [vocabulary, chosen], or is empty. The router then only weights them.
  std::string expert_table;
  int64_t vocabulary = 0;
  // In Gemma 4, router.scale / sqrt(width) multiplies the router's input, and router.per_expert_scale the weights.
  bool scaled_router = false;
  std::string input_gain;    // This names a norm of which only the gain is applied to the experts' input, or is empty.
  int64_t latent_width = 0;  // If not 0, fc1_latent_proj narrows the experts' input to this.
  // The experts' sum goes to the first side channels, where the next branch reads it, and not to the output.
  bool sums_into_side = false;
  std::optional<Mlp> shared;  // Every token goes through this expert.
  std::string shared_module = "shared_experts";
  bool shared_lies_beside = false;  // Its module lies beside the block's, and not under it.
  std::string shared_gate;          // This names a linear whose sigmoid weights the shared expert, or is empty.

  // Returns the width of an expert's input and output, given the stream's.
  int64_t expert_width(int64_t width) const { return latent_width > 0 ? latent_width : width; }
  int64_t weights_per_expert(int64_t width) const {
    return (expert.gated ? 3 : 2) * expert_width(width) * expert.width;
  }
  // Returns the columns of a token's row that get the experts' sum.
  Range sum_columns(int64_t width) const { return {sums_into_side ? width : 0, expert_width(width)}; }

  bool is_taped() const { return expert.is_taped() && routing.scoring != Scoring::kRootOfSoftplus; }
  void declare(const Scope& scope, Inventory& inventory) const;
  void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const;
};

// One pass of tokens through a mixture of experts, and the only code that drives one. Every token is routed first, and
// then the experts run one at a time, so that only one expert's weights have to be in memory. The caller decides where
// the rows are kept in between.
class ExpertsPass {
 public:
  // A batch of the tokens that chose one expert, in ascending order, with their routing weights.
  struct Tokens {
    int64_t expert;
    std::span<const int64_t> indices;
    std::span<const float> weights;

    int64_t size() const { return std::ssize(indices); }
  };

  // `gather` fills a row per token with what prepare() made of it. `scatter_add` adds each row to that token's sum.
  struct Storage {
    std::function<void(std::span<const int64_t> tokens, Matrix rows)> gather;
    std::function<void(std::span<const int64_t> tokens, ConstMatrix rows)> scatter_add;
  };

  ExpertsPass(const Experts& block, Scope scope, int64_t batch_tokens)
      : block_(block), scope_(std::move(scope)), batch_tokens_(batch_tokens), assignments_(block.count) {}

  const Scope& scope() const { return scope_; }

  // Routes the rows of `in`, which have these ids and are the tokens from `first_token` on, and starts their sums:
  // `out` gets the shared expert's output or 0, and any sum in the side channels gets 0.
  void route(Pass& pass, ConstMatrix in, std::span<const int32_t> ids, int64_t first_token, Matrix out, Matrix side);
  // Takes over the routing of tokens that come after its own.
  void append(const ExpertsPass& later);
  // Makes the experts' input from the block's, in place, and returns the columns that hold it.
  Matrix prepare(Pass& pass, Matrix rows) const;
  // Adds the expert's output to the sum of every token that chose it.
  void run_expert(Pass& pass, int64_t expert, const Storage& storage) const;

  std::span<const int64_t> tokens_of(int64_t expert) const { return assignments_.at(expert).tokens; }

  // Calibration uses these two steps of run_expert() to see an expert's inputs without changing any sum.
  std::vector<Tokens> batches_of(int64_t expert) const;
  // Replaces each token's prepared row by the expert's weighted output.
  void apply_expert(Pass& pass, const Tokens& tokens, Matrix rows) const;

 private:
  void weigh(Pass& pass, const Tokens& tokens, Matrix rows) const;

  const Experts& block_;
  Scope scope_;
  int64_t batch_tokens_;
  std::vector<Assignment> assignments_;
  // On a tape, these have the gradients by the logarithms of the routing weights in the weights' places.
  std::shared_ptr<std::vector<Assignment>> gradients_;
};

}  // namespace tare
