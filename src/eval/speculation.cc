#include "eval/speculation.h"

#include <algorithm>

#include "base/lists.h"
#include "eval/sampling.h"
#include "kernels/convert.h"

namespace tare {
namespace {

// The sequences in a step of the head, and the states that it takes.
struct Round {
  Batch batch;
  std::vector<const Drafting*> members;
  RowBuffer states;

  void add(const Drafting& sequence, std::span<const int32_t> tokens, ConstMatrix rows) {
    batch.sequences.push_back({batch.size(), std::ssize(tokens)});
    append(batch.tokens, tokens);
    batch.states.push_back(&sequence.state->state);
    members.push_back(&sequence);
    states.append(rows);
  }
};

Round catch_up(std::span<const Drafting> sequences) {
  Round round;
  for (const Drafting& sequence : sequences) {
    auto& [state, unread] = *sequence.state;
    const int64_t count = std::min(unread.rows(), std::ssize(sequence.tokens) - 1 - state.length());
    if (count <= 0) continue;
    round.add(sequence, sequence.tokens.subspan(state.length() + 1, count), unread.view().with_rows({0, count}));
    unread.keep({count, unread.rows() - count});
    state.settle(state.length() + count);
  }
  return round;
}

// Adds a draft to each member that wants one, and gives the round of those that want more.
Round take_drafts(DraftHead& head, Round& done, const DraftWatcher& watcher) {
  std::vector<const Drafting*> wanting;
  RowBuffer states;
  for (size_t index = 0; index < done.members.size(); ++index) {
    if (done.members[index]->wanted == 0) continue;
    wanting.push_back(done.members[index]);
    states.append(done.states.view().with_rows({done.batch.sequences[index].end() - 1, 1}));
  }
  Round next;
  if (wanting.empty()) return next;
  thread_local Buffer on_host;
  Buffer on_device;
  const Matrix computed =
      (current_device() != nullptr ? on_device : on_host).device_matrix(std::ssize(wanting), head.vocabulary());
  head.logits(states.view(), computed);
  const ConstMatrix logits = to_host(computed, on_host);
  for (int64_t row = 0; row < logits.rows; ++row) {
    const Drafting& sequence = *wanting[row];
    std::vector<int32_t>& drafts = *sequence.drafts;
    const std::span<const float> scores(logits.row(row), logits.cols);
    if (watcher) watcher(std::ssize(sequence.tokens) + std::ssize(drafts), scores);
    drafts.push_back(head.token_of(likeliest(scores)));
    if (std::ssize(drafts) < sequence.wanted)
      next.add(sequence, std::span(drafts).last(1), states.view().with_rows({row, 1}));
  }
  return next;
}

}  // namespace

std::vector<int32_t> look_up_drafts(std::span<const int32_t> tokens, int64_t most) {
  for (int64_t length = std::min<int64_t>(4, std::ssize(tokens) - 1); length >= 2; --length) {
    const auto found = std::ranges::find_end(tokens.first(tokens.size() - 1), tokens.last(length));
    if (!found.empty()) return {found.end(), found.end() + std::min(most, tokens.end() - found.end())};
  }
  return {};
}

void draft(DraftHead& head, std::span<const Drafting> sequences, const DraftWatcher& watcher) {
  for (Round round = catch_up(sequences); !round.members.empty(); round = take_drafts(head, round, watcher)) {
    head.step(round.batch, round.states.view());
  }
  for (const Drafting& sequence : sequences) sequence.state->state.roll_back(sequence.state->state.settled());
}

}  // namespace tare
