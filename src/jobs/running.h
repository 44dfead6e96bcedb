// A checkpoint as `eval` and `generate` run it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "eval/generator.h"
#include "hub/hub.h"
#include "layouts/checkpoint.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {

enum class Drafter : uint8_t { kNone, kNgram, kMtp, kEagle };

struct NamedDrafter {
  std::string_view name;  // As reference tables spell it. --speculate takes any letter case.
  Drafter drafter;
};

inline constexpr auto kDrafters =
    std::to_array<NamedDrafter>({{"NGram", Drafter::kNgram}, {"MTP", Drafter::kMtp}, {"Eagle", Drafter::kEagle}});

Drafter drafter_of(const DecodingOptions& options);
// The checks that need no model.
void check_decoding(const DecodingOptions& options);
Sampling sampling_of(const DecodingOptions& options, uint64_t seed);

struct RunnableModel {
  Checkpoint checkpoint;
  const CacheScheme* cache;  // The one that it runs with; null for floats.
  std::string engine;        // Such as "vLLM on L4", if it is computed as an engine would.
  std::vector<std::string> engine_changes;
};

// With the options' attention window and KV cache.
RunnableModel open_runnable(const ModelRequest& request, const DecodingOptions& options,
                            std::vector<std::string>& warnings);

// The tokens that end a text, by its config files.
std::vector<int32_t> end_tokens(const Checkpoint& checkpoint);

// Puts any BOS first. Past `most` tokens, those after it are dropped from the left, and the result is true.
bool finish_prompt(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, int64_t most,
                   const Checkpoint& checkpoint);

}  // namespace tare
