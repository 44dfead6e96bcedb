// How much is generated at once. It follows from the model and the prompts, and never from the memory at hand, since
// the size of a batch changes how sums are rounded.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "model/inventory.h"

namespace tare {

struct Prompt {
  std::vector<int32_t> tokens;
  int64_t group = -1;  // The tokens that all of a group's prompts start with are run once. Negative for none.
};

class Schedule {
 public:
  static constexpr int64_t kMostDrafts = 4;

  // With 0 `sequences`, it chooses.
  Schedule(const Inventory& inventory, std::span<const Prompt> prompts, int64_t max_tokens, int64_t sequences);

  int64_t sequences() const { return sequences_; }      // In work at once.
  int64_t pass_tokens() const { return pass_tokens_; }  // Of prompts, in one pass.
  int64_t state_budget() const { return state_budget_; }
  int64_t longest() const { return longest_; }  // Of a prompt with its output.

  int64_t shared_tokens(const Prompt& prompt) const;
  // Bytes of state: for its group's start, and for the rest of it with its output.
  int64_t shared_memory(const Prompt& prompt) const;
  int64_t own_memory(const Prompt& prompt) const;

 private:
  // Of a state with this many pages of its own, of a prompt of that length.
  int64_t memory_of(int64_t pages, int64_t prompt_tokens) const;

  std::map<int64_t, int64_t> state_per_token_;
  int64_t sequence_bytes_;
  int64_t max_tokens_;
  std::map<int64_t, int64_t> shared_;  // By group.
  int64_t sequences_ = 0;
  int64_t pass_tokens_ = 0;
  int64_t state_budget_ = 0;
  int64_t longest_ = 0;
};

}  // namespace tare
