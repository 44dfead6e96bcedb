// Decides how much is generated at once. That follows from the model and the prompts, and never from the memory at
// hand, since the size of a batch changes how sums are rounded.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "model/inventory.h"

namespace tare {

struct Prompt {
  std::vector<int32_t> tokens;
  int64_t group = -1;  // The prefix that a group's prompts share is run once. A negative number means no group.
};

class Schedule {
 public:
  static constexpr int64_t kMostDrafts = 4;

  // If `sequences` is 0, the schedule chooses the number.
  Schedule(const Inventory& inventory, std::span<const Prompt> prompts, int64_t max_tokens, int64_t sequences);

  int64_t sequences() const { return sequences_; }      // This many are generated at once.
  int64_t pass_tokens() const { return pass_tokens_; }  // One pass takes at most this many tokens of prompts.
  int64_t state_budget() const { return state_budget_; }
  int64_t longest() const { return longest_; }  // This is the length of the longest prompt with its output.

  int64_t shared_tokens(const Prompt& prompt) const;
  // These count the bytes of state for the prefix of the prompt's group, and for the rest of the prompt with its
  // output.
  int64_t shared_memory(const Prompt& prompt) const;
  int64_t own_memory(const Prompt& prompt) const;

 private:
  // Counts the bytes of a state that has this many pages of its own, for a prompt of that length.
  int64_t memory_of(int64_t pages, int64_t prompt_tokens) const;

  std::map<int64_t, int64_t> state_per_token_;
  int64_t sequence_bytes_;
  int64_t max_tokens_;
  std::map<int64_t, int64_t> shared_;  // This holds the length of each group's prefix.
  int64_t sequences_ = 0;
  int64_t pass_tokens_ = 0;
  int64_t state_budget_ = 0;
  int64_t longest_ = 0;
};

}  // namespace tare
