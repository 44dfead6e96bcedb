#include "eval/schedule.h"

#include <algorithm>

#include "base/sizes.h"
#include "kernels/cache_pages.h"

namespace tare {
namespace {

constexpr int64_t kFloat = sizeof(float);

std::map<int64_t, int64_t> common_starts(std::span<const Prompt> prompts) {
  std::map<int64_t, const Prompt*> firsts;
  std::map<int64_t, int64_t> lengths;
  for (const Prompt& prompt : prompts) {
    if (prompt.group < 0) continue;
    const auto [first, added] = firsts.emplace(prompt.group, &prompt);
    if (added) continue;
    const std::vector<int32_t>& other = first->second->tokens;
    int64_t& length = lengths.try_emplace(prompt.group, std::ssize(other) - 1).first->second;
    // Each prompt keeps a token of its own, whose logits it needs.
    length = std::min(
        {length, std::ssize(prompt.tokens) - 1, std::ranges::mismatch(other, prompt.tokens).in1 - other.begin()});
  }
  return lengths;
}

}  // namespace

Schedule::Schedule(const Inventory& inventory, std::span<const Prompt> prompts, int64_t max_tokens, int64_t sequences)
    : state_per_token_(inventory.state_per_token),
      sequence_bytes_(kFloat * inventory.state_per_sequence),
      max_tokens_(max_tokens),
      shared_(common_starts(prompts)) {
  constexpr int64_t kFewest = 8;
  constexpr int64_t kMost = 32;
  const int64_t weights = inventory.parameter_count();
  int64_t tokens = 0;
  for (const Prompt& prompt : prompts) tokens += std::ssize(prompt.tokens);
  // A large model may be read from disk for each pass, and then gains more from a large one.
  pass_tokens_ = std::min<int64_t>(tokens, weights < kGiB ? 1024 : 4096);
  int64_t own = 0;
  int64_t shared = 0;
  int64_t largest = 0;
  for (const Prompt& prompt : prompts) {
    longest_ = std::max(longest_, std::ssize(prompt.tokens) + max_tokens);
    own += own_memory(prompt);
    shared = std::max(shared, shared_memory(prompt));
    largest = std::max(largest, shared_memory(prompt) + own_memory(prompt));
  }
  const int64_t mean = divide_up(own, std::ssize(prompts));
  if (sequences == 0)
    sequences = std::clamp(std::min(weights / 2, 4 * kGiB) / std::max<int64_t>(mean, 1), kFewest, kMost);
  sequences_ = std::min(sequences, std::ssize(prompts));
  state_budget_ = std::max(largest, shared + (sequences_ * mean));
}

int64_t Schedule::shared_tokens(const Prompt& prompt) const {
  const auto found = shared_.find(prompt.group);
  return found != shared_.end() ? found->second : 0;
}

int64_t Schedule::memory_of(int64_t pages, int64_t prompt_tokens) const {
  int64_t bytes = sequence_bytes_;
  for (const auto& [window, values] : state_per_token_) {
    const int64_t within = 2 + divide_up(window + std::min(prompt_tokens, pass_tokens_), CachePages::kTokens);
    bytes += kFloat * values * CachePages::kTokens * (window > 0 ? std::min(pages, within) : pages);
  }
  return bytes;
}

int64_t Schedule::shared_memory(const Prompt& prompt) const {
  const int64_t tokens = shared_tokens(prompt);
  return tokens > 0 ? memory_of(divide_up(tokens, CachePages::kTokens), tokens) : 0;
}

int64_t Schedule::own_memory(const Prompt& prompt) const {
  const int64_t pages = divide_up(std::ssize(prompt.tokens) + max_tokens_, CachePages::kTokens);
  return memory_of(pages - (shared_tokens(prompt) / CachePages::kTokens), std::ssize(prompt.tokens));
}

}  // namespace tare
