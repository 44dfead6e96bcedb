// A model as the sequence of branches that the layer loop takes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layouts/checkpoint.h"
#include "model/batch.h"
#include "model/blocks/experts.h"

namespace tare {

struct Step {
  Scope scope;
  const Branch* branch;
  const Experts* experts;  // This is null unless the block is a mixture of experts.
  Inventory parts;
  int64_t layer = 0;
  bool ends_layer = false;

  // These count weights: all of the branch's, one routed expert's, and those outside the routed experts.
  int64_t stored = 0;
  int64_t per_expert = 0;
  int64_t common = 0;

  int64_t per_token() const { return common + (experts != nullptr ? per_expert * experts->routing.chosen : 0); }
  // Bounds what the branch keeps beside its weights, in F32 values.
  int64_t scratch_values(int64_t longest_batch) const;
  // Whether the site's outputs, times any output_scale, are all that the branch adds to the stream.
  bool ends_with(const Site& site) const {
    return site.split == Split::kInputs && experts == nullptr && branch->only_adds() && branch->is_residual;
  }
  // Replaces each token's residual stream from before the branch by what the expert adds for that token.
  void norm_and_apply_expert(Pass& pass, const ExpertsPass& routed, const ExpertsPass::Tokens& tokens,
                             Matrix rows) const;
};

std::vector<Step> steps_of(const Model& model);
// Counts the outputs of the site's linears, or of one expert if they are stacked.
int64_t outputs_of(const Site& site);
// Returns the widest input among the sites that end a step; see Step::ends_with.
int64_t widest_ending(const Model& model);

struct Workload {
  int64_t tokens = 0;
  int64_t longest_batch = 0;
};

Workload workload_of(std::span<const Batch> batches);

}  // namespace tare
