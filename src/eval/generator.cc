#include "eval/generator.h"

#include <algorithm>
#include <list>
#include <map>

#include "base/lists.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/gather.h"

namespace tare {
namespace {

constexpr int64_t kHeadDrafts = 3;

// A prompt with its output so far, or the prefix that a group of prompts shares.
struct Sequence {
  size_t prompt;
  bool is_prefix;
  std::vector<int32_t> tokens;
  SequenceState state;
  DraftState draft;
  const Sequence* awaited_prefix = nullptr;  // The sequence will fork from this prefix once that has been run.
  std::vector<int32_t> drafts;
  Completion completion;
  bool ended = false;

  int64_t unseen() const { return awaited_prefix != nullptr ? 0 : std::ssize(tokens) - state.length(); }
};

struct Group {
  int64_t unfinished = 0;
  const Sequence* start = nullptr;
};

class Generator {
 public:
  Generator(Decoder& decoder, const Schedule& schedule, std::span<const Prompt> prompts, std::span<const size_t> wanted,
            const Generation& generation)
      : decoder_(decoder), schedule_(schedule), prompts_(prompts), waiting_(wanted), generation_(generation) {
    for (const size_t prompt : wanted) ++groups_[prompts[prompt].group].unfinished;
  }

  void run() {
    while (!waiting_.empty() || !sequences_.empty()) {
      admit();
      pass();
      retire();
    }
  }

 private:
  Sequence& start(size_t prompt, bool is_prefix, int64_t length) {
    const std::vector<int32_t>& tokens = prompts_[prompt].tokens;
    const SequenceState empty(generation_.reach);
    return sequences_.emplace_back(
        Sequence{prompt, is_prefix, {tokens.begin(), tokens.begin() + length}, empty, {empty}});
  }

  void admit() {
    for (; !waiting_.empty() && active_ < schedule_.sequences(); waiting_ = waiting_.subspan(1)) {
      const Prompt& prompt = prompts_[waiting_[0]];
      Group& group = groups_[prompt.group];
      const int64_t bytes =
          schedule_.own_memory(prompt) + (group.start == nullptr ? schedule_.shared_memory(prompt) : 0);
      if (active_ > 0 && memory_ + bytes > schedule_.state_budget()) break;
      memory_ += bytes;
      ++active_;
      const int64_t shared = schedule_.shared_tokens(prompt);
      if (group.start == nullptr && shared > 0) group.start = &start(waiting_[0], true, shared);
      start(waiting_[0], false, std::ssize(prompt.tokens)).awaited_prefix = group.start;
    }
    for (Sequence& sequence : sequences_) {
      if (sequence.awaited_prefix == nullptr || sequence.awaited_prefix->unseen() > 0) continue;
      sequence.state = SequenceState(sequence.awaited_prefix->state);
      sequence.draft = DraftState(sequence.awaited_prefix->draft);
      sequence.awaited_prefix = nullptr;
    }
  }

  Batch next_batch(std::vector<Sequence*>& members) {
    Batch batch;
    int64_t room = schedule_.pass_tokens();
    for (Sequence& sequence : sequences_) {
      const bool is_prompt = sequence.completion.tokens.empty();
      const int64_t count = is_prompt ? std::min(sequence.unseen(), room) : 1;
      if (count == 0) continue;
      if (is_prompt) room -= count;
      const auto first = sequence.tokens.begin() + sequence.state.length();
      batch.sequences.push_back({batch.size(), count + std::ssize(sequence.drafts)});
      batch.tokens.insert(batch.tokens.end(), first, first + count);
      append(batch.tokens, sequence.drafts);
      batch.states.push_back(&sequence.state);
      sequence.state.settle(sequence.state.length() + count);
      members.push_back(&sequence);
    }
    return batch;
  }

  void pass() {
    std::vector<Sequence*> members;
    const Batch batch = next_batch(members);
    const std::vector<int64_t> starts = mapped(members, [](const Sequence* member) { return member->state.length(); });
    const std::vector<int64_t> taps = generation_.head != nullptr ? generation_.head->taps() : std::vector<int64_t>();
    const Matrix tapped = tapped_.device_matrix(batch.size(), std::ssize(taps) * decoder_.model().width);
    const ConstMatrix states = decoder_.run(batch, taps, tapped);
    choose_tokens(batch, members, states);
    if (generation_.head != nullptr)
      follow_with_head(batch, members, starts, taps.empty() ? states : ConstMatrix(tapped));
    for (Sequence* sequence : members) {
      if (generation_.looks_up_drafts)
        sequence->drafts = look_up_drafts(sequence->tokens, drafts_wanted(*sequence, Schedule::kMostDrafts));
    }
  }

  void choose_tokens(const Batch& batch, const std::vector<Sequence*>& members, ConstMatrix states) {
    std::vector<std::pair<Sequence*, int64_t>> choosing;  // Each is paired with its first row of logits.
    RowBuffer last_states;
    for (size_t index = 0; index < members.size(); ++index) {
      Sequence& sequence = *members[index];
      if (sequence.is_prefix || sequence.unseen() > 0) continue;
      choosing.emplace_back(&sequence, last_states.rows());
      const int64_t count = 1 + std::ssize(sequence.drafts);
      last_states.append(states.with_rows({batch.sequences[index].end() - count, count}));
    }
    if (choosing.empty()) return;
    const Matrix computed = logits_.device_matrix(last_states.rows(), decoder_.model().vocabulary);
    decoder_.logits(last_states.view(), computed);
    const ConstMatrix logits = to_host(computed, host_logits_);
    std::vector<int32_t> chosen(logits.rows);
    parallel_tasks(std::ssize(choosing), [&](int64_t index) {
      const auto& [sequence, first] = choosing[index];
      for (int64_t ahead = 0; ahead <= std::ssize(sequence->drafts); ++ahead)
        chosen[first + ahead] = choose(*sequence, ahead, std::span(logits.row(first + ahead), logits.cols));
    });
    for (const auto& [sequence, first] : choosing)
      extend(*sequence, std::span(chosen).subspan(first, sequence->drafts.size() + 1));
  }

  int32_t choose(const Sequence& sequence, int64_t ahead, std::span<const float> logits) const {
    const std::vector<int32_t>& choices = generation_.choices;
    const std::vector<float> chosen = mapped(choices, [&](int32_t token) { return logits[token]; });
    const int32_t index = choose_token(choices.empty() ? logits : chosen, generation_.sampling, sequence.prompt,
                                       sequence.completion.tokens.size() + ahead);
    return choices.empty() ? index : choices[index];
  }

  // `chosen` has what follows the last known token, and what follows each draft.
  void extend(Sequence& sequence, std::span<const int32_t> chosen) const {
    Completion& completion = sequence.completion;
    completion.drafted += std::ssize(sequence.drafts);
    for (int64_t row = 0; row < std::ssize(chosen) && !sequence.ended; ++row) {
      const int32_t token = chosen[row];
      sequence.tokens.push_back(token);
      completion.tokens.push_back(token);
      sequence.ended = (generation_.ends && generation_.ends(completion.tokens)) ||
                       std::ssize(completion.tokens) == generation_.max_tokens;
      if (row == std::ssize(sequence.drafts) || sequence.drafts[row] != token) break;
      ++completion.accepted;
    }
    sequence.drafts.clear();
    sequence.state.roll_back(std::ssize(sequence.tokens) - 1);
  }

  int64_t drafts_wanted(const Sequence& sequence, int64_t most) const {
    const int64_t made = std::ssize(sequence.completion.tokens);
    return made == 0 || sequence.ended ? 0 : std::min(most, generation_.max_tokens - made);
  }

  // `starts` has each member's length before the pass.
  void follow_with_head(const Batch& batch, const std::vector<Sequence*>& members, const std::vector<int64_t>& starts,
                        ConstMatrix features) {
    DraftHead& head = *generation_.head;
    const Matrix states = head_states_.device_matrix(features.rows, head.width());
    head.read(features, states);
    std::vector<Drafting> drafting;
    for (size_t index = 0; index < members.size(); ++index) {
      Sequence& sequence = *members[index];
      if (sequence.ended) continue;
      const ConstMatrix accepted =
          states.with_rows({batch.sequences[index].first, sequence.state.length() - starts[index]});
      sequence.draft.unread.append(accepted);
      drafting.push_back({sequence.tokens, &sequence.draft, drafts_wanted(sequence, kHeadDrafts), &sequence.drafts});
    }
    draft(head, drafting, generation_.watcher);
  }

  void retire() {
    for (Sequence& sequence : sequences_) {
      if (!sequence.ended) continue;
      --active_;
      --groups_[prompts_[sequence.prompt].group].unfinished;
      generation_.on_completion(sequence.prompt, std::move(sequence.completion));
    }
    sequences_.remove_if([&](const Sequence& sequence) {
      const Prompt& prompt = prompts_[sequence.prompt];
      if (sequence.is_prefix ? groups_[prompt.group].unfinished > 0 : !sequence.ended) return false;
      memory_ -= sequence.is_prefix ? schedule_.shared_memory(prompt) : schedule_.own_memory(prompt);
      return true;
    });
  }

  Decoder& decoder_;
  const Schedule& schedule_;
  std::span<const Prompt> prompts_;
  std::span<const size_t> waiting_;
  const Generation& generation_;
  std::list<Sequence> sequences_;
  std::map<int64_t, Group> groups_;
  int64_t active_ = 0;  // This counts the sequences that are not prefixes.
  int64_t memory_ = 0;
  Buffer tapped_;
  Buffer logits_;
  Buffer host_logits_;
  Buffer head_states_;
};

}  // namespace

void generate_all(Decoder& decoder, const Schedule& schedule, std::span<const Prompt> prompts,
                  std::span<const size_t> wanted, const Generation& generation) {
  Generator(decoder, schedule, prompts, wanted, generation).run();
}

}  // namespace tare
