// Speculative decoding (Leviathan et al. 2022, arXiv:2211.17192): drafts the next tokens, which the main model then
// checks in one pass.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "eval/draft_head.h"
#include "kernels/gather.h"

namespace tare {

// Drafts by n-gram look-up: finds the longest suffix of two to four tokens that also occurs earlier, and returns what
// followed its latest such occurrence.
std::vector<int32_t> look_up_drafts(std::span<const int32_t> tokens, int64_t most);

// A draft head's side of one sequence. A copy is a fork.
struct DraftState {
  SequenceState state;
  RowBuffer unread;  // These are the main model's states from state.length() on, as the head reads them.
};

struct Drafting {
  std::span<const int32_t> tokens;  // These are all the tokens that are known.
  DraftState* state;
  int64_t wanted;
  std::vector<int32_t>* drafts;  // This gets `wanted` drafts.
};

// A watcher is shown the logits of each draft, with the position that it is for.
using DraftWatcher = std::function<void(int64_t position, std::span<const float> logits)>;

// Brings the head as far as each sequence's tokens allow. Drafts may be wanted only where the main model has seen
// every token but the last.
void draft(DraftHead& head, std::span<const Drafting> sequences, const DraftWatcher& watcher);

}  // namespace tare
