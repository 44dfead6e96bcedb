// The ways in which SGLang's code for a family departs from its usual loader.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "engines/usage.h"

namespace tare::sglang_rules {

enum Quirk : uint16_t {
  // It wraps transformers' code, and gives neither the linears' class nor the head a name that a config has.
  kWrapped = 1 << 0,
  kLlamasLoader = 1 << 1,
  kFloatHead = 1 << 2,    // It builds the head as floats.
  kUnnamedHead = 1 << 3,  // No exclusion reaches its head.
  // It looks for layers under names of its own, in a mix's list and among the exclusions of some or all layouts.
  kMissesMix = 1 << 4,
  kMissesCompressedExclusions = 1 << 5,
  kMissesModeloptExclusions = 1 << 6,
  kMissesExclusions = 1 << 7,
  // It has no place for a KV cache's scales, and passes over them or fails on them.
  kDropsCacheScales = 1 << 8,
  kFailsOnModeloptCacheScales = 1 << 9,
  kFailsOnCacheScales = 1 << 10,
  kMissesMxfp8Scales = 1 << 11,
};

struct FamilyQuirks {
  std::string_view family;
  int quirks;
};

inline constexpr int kUnnamed = kMissesMix | kMissesExclusions;
inline constexpr int kDropsOrFails = kDropsCacheScales | kFailsOnModeloptCacheScales;

inline constexpr auto kFamilyQuirks = std::to_array<FamilyQuirks>({
    {"cohere2", kFailsOnModeloptCacheScales},
    {"ernie4_5", kWrapped | kUnnamedHead | kFailsOnCacheScales},
    {"ernie4_5_moe", kFailsOnCacheScales},
    {"falcon_h1", kUnnamed},
    {"gemma", kFailsOnCacheScales},
    {"gemma2", kFailsOnModeloptCacheScales},
    {"gemma4_unified", kDropsCacheScales},
    {"glm4", kDropsCacheScales},
    {"glm4_moe", kDropsCacheScales},
    {"gpt_oss", kDropsCacheScales},
    {"granite", kFailsOnCacheScales},
    {"granitemoe", kDropsOrFails},
    {"granitemoehybrid", kFailsOnCacheScales},
    {"granitemoeshared", kDropsOrFails},
    {"hunyuan_v1_dense", kUnnamedHead | kUnnamed | kDropsOrFails | kMissesMxfp8Scales},
    {"hunyuan_v1_moe", kUnnamedHead | kUnnamed | kDropsOrFails | kMissesMxfp8Scales},
    {"kimi_linear", kMissesMix},
    {"lfm2", kDropsCacheScales},
    {"lfm2_moe", kDropsCacheScales},
    {"llama", kLlamasLoader},
    {"llama4_text", kDropsCacheScales},
    {"minimax_m2", kFloatHead},
    {"ministral", kWrapped | kUnnamedHead | kFailsOnCacheScales},
    {"ministral3", kLlamasLoader},
    {"mistral", kLlamasLoader},
    {"mixtral", kFloatHead | kDropsCacheScales},
    {"olmo2", kFailsOnCacheScales | kMissesMxfp8Scales},
    {"olmo3", kFailsOnCacheScales | kMissesMxfp8Scales},
    {"opt", kFloatHead | kUnnamed | kDropsCacheScales},
    {"phi3", kLlamasLoader},
    {"phi4mm", kDropsOrFails | kMissesMxfp8Scales},
    {"qwen2", kDropsCacheScales},
    {"qwen2_5_vl", kMissesMix | kMissesCompressedExclusions | kDropsOrFails | kMissesMxfp8Scales},
    {"qwen2_moe", kDropsCacheScales},
    {"qwen2_vl", kMissesMix | kMissesCompressedExclusions | kDropsOrFails | kMissesMxfp8Scales},
    {"qwen3", kDropsCacheScales},
    {"qwen3_moe", kDropsCacheScales},
    {"qwen3_vl", kMissesMix | kMissesCompressedExclusions | kMissesModeloptExclusions | kDropsCacheScales},
    {"qwen3_vl_moe", kMissesMix | kMissesCompressedExclusions | kMissesModeloptExclusions | kDropsCacheScales},
    {"seed_oss", kWrapped | kUnnamedHead | kFailsOnCacheScales},
    {"smollm3", kWrapped | kUnnamedHead | kFailsOnCacheScales},
    {"starcoder2", kDropsOrFails | kMissesMxfp8Scales},
});

// Whether the family has any of these.
inline bool has(const Usage& usage, int quirks) {
  return std::ranges::any_of(
      kFamilyQuirks, [&](const FamilyQuirks& row) { return (row.quirks & quirks) != 0 && usage.is({row.family}); });
}

}  // namespace tare::sglang_rules
