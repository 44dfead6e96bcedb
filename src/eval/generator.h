// Generates text for many prompts with continuous batching, shared prefixes and speculative decoding.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "eval/decoder.h"
#include "eval/sampling.h"
#include "eval/schedule.h"
#include "eval/speculation.h"

namespace tare {

struct Completion {
  std::vector<int32_t> tokens;  // These include any token that ended the completion.
  int64_t drafted = 0;
  int64_t accepted = 0;
};

struct Generation {
  int64_t max_tokens = 0;
  int64_t reach = 0;  // See SequenceState.
  Sampling sampling;
  std::vector<int32_t> choices;  // If there are any, no other token is chosen.
  bool looks_up_drafts = false;
  DraftHead* head = nullptr;

  // This is called with the output so far after each new token, and says whether that token is the last.
  std::function<bool(std::span<const int32_t> tokens)> ends;
  std::function<void(size_t prompt, Completion completion)> on_completion;
  DraftWatcher watcher;
};

// Completes the prompts in `wanted`, many at a time. Speculation changes no token: each is chosen from the main model's
// logits by the same draw, and a draft is accepted only if it is that token.
void generate_all(Decoder& decoder, const Schedule& schedule, std::span<const Prompt> prompts,
                  std::span<const size_t> wanted, const Generation& generation);

}  // namespace tare
