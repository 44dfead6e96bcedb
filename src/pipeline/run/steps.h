// A model as the sequence of branches that the layer loop takes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layouts/checkpoint.h"
#include "model/blocks/experts.h"

namespace tare {

struct Step {
  Scope scope;
  const Branch* branch;
  const Experts* experts;  // Null unless the block is a mixture of experts.
  Inventory parts;
  int64_t layer = 0;
  bool ends_layer = false;

  // Counts of weights.
  int64_t stored = 0;
  int64_t per_expert = 0;
  int64_t common = 0;  // Those outside the routed experts.

  int64_t per_token() const { return common + (experts != nullptr ? per_expert * experts->routing.chosen : 0); }
  // Whether the site's outputs are all that the branch adds to the stream.
  bool ends_with(const Site& site) const {
    return site.split == Split::kInputs && experts == nullptr && branch->only_adds();
  }
  // Replaces each row, a token's stream before the branch, by what the expert adds for that token.
  void norm_and_run_expert(Pass& pass, int64_t expert, std::span<const Choice> choices, Matrix rows) const;
};

std::vector<Step> steps_of(const Model& model);
// Of one expert, if it has several.
int64_t outputs_of(const Site& site);
// The most inputs that a site has which a step ends with.
int64_t widest_ending(const Model& model);

struct Workload {
  int64_t tokens = 0;
  int64_t longest_batch = 0;
};

Workload workload_of(std::span<const Batch> batches);

}  // namespace tare
