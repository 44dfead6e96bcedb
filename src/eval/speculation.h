// Guesses at the next tokens, which the main model then checks in one pass.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "eval/draft_head.h"

namespace tare {

// What followed the latest earlier occurrence of the longest ending, of two to four tokens, that has one.
std::vector<int32_t> look_up_drafts(std::span<const int32_t> tokens, int64_t most);

// A draft head's side of one sequence. A copy is a fork.
struct DraftState {
  SequenceState state;
  std::vector<float> unread;  // The main model's states from state.length() on, as the head reads them.
};

struct Drafting {
  std::span<const int32_t> tokens;  // All that are known.
  DraftState* state;
  int64_t wanted;
  std::vector<int32_t>* drafts;  // Is given that many.
};

// Is shown the logits of each draft, with the position that it is for.
using DraftWatcher = std::function<void(int64_t position, std::span<const float> logits)>;

// Brings the head as far as each sequence's tokens allow. Drafts may be wanted only where the main model has seen
// every token but the last.
void draft(DraftHead& head, std::span<const Drafting> sequences, const DraftWatcher& watcher);

}  // namespace tare
