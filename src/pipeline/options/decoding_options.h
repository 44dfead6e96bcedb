// Resolves and checks the options of `eval` and `generate` that say how a model decodes.
#pragma once

#include <array>
#include <string_view>

#include "eval/sampling.h"
#include "tare/tare.h"

namespace tare {

enum class Drafter : uint8_t { kNone, kNgram, kMtp, kEagle };

struct NamedDrafter {
  std::string_view name;  // Reference tables spell it this way. --speculate takes any letter case.
  Drafter drafter;
};

inline constexpr auto kDrafters =
    std::to_array<NamedDrafter>({{"NGram", Drafter::kNgram}, {"MTP", Drafter::kMtp}, {"Eagle", Drafter::kEagle}});

void check_decoding(const DecodingOptions& options);
Drafter drafter_of(const DecodingOptions& options);
Sampling sampling_of(const DecodingOptions& options, uint64_t seed);

}  // namespace tare
