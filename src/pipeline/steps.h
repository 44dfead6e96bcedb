// A model as the sequence of branches that the layer loop takes, and what they cost.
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
};

std::vector<Step> steps_of(const Model& model);
// The most inputs that a site has which a step ends with.
int64_t widest_ending(const Model& model);

struct Workload {
  int64_t tokens = 0;
  int64_t longest_batch = 0;
};

Workload workload_of(std::span<const Batch> batches);

// Bytes of activations, which can spill to disk.
int64_t activation_bytes(const Model& model, const Plan& plan, int64_t tokens);
// The most that reading and running the model hold beside those.
int64_t working_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute);
// With what rounding and writing it hold.
int64_t quantizing_memory(const Checkpoint& checkpoint, const Layout& layout, const Plan& plan,
                          const Workload& workload, DType compute);

}  // namespace tare
