#include "formats/scheme.h"

#include <fmt/format.h>

#include <array>

#include "base/named.h"
#include "formats/presets.h"

namespace tare {
namespace {

constexpr Format kInt4Groups{.element = kInt4, .block = 128};
constexpr Format kInt8Rows{.element = kInt8, .block = kWholeRow};

const std::vector<Scheme>& schemes() {
  static const std::vector<Scheme> kSchemes{
      {"NVFP4", kNvfp4, kNvfp4},
      {"NVFP4_AWQ", kNvfp4, kNvfp4, Smoothing::kAwq},
      {"W4A16_NVFP4", kNvfp4},
      {"FP8", kFp8, kFp8},
      {"FP8_PER_CHANNEL_PER_TOKEN", kFp8Rows, kFp8Rows},
      {"FP8_BLOCK_SCALES", kFp8Tiles, Format{.element = kE4M3, .block = 128}},
      {"MXFP8", kMxfp8, kMxfp8},
      {"MXFP4", kMxfp4, kMxfp4},
      {"W4A16_MXFP4", kMxfp4},
      {"W4A8_MXFP4_FP8", kMxfp4, Format{.element = kE4M3, .tensor_scale = false}},
      {"W4A8_MXFP4_MXFP8", kMxfp4, kMxfp8},
      {"W4A16", {.element = kInt4, .block = kWholeRow}},
      {"W4A16_AWQ", kInt4Groups, std::nullopt, Smoothing::kAwq},
      {"W4A8_AWQ", kInt4Groups, kFp8, Smoothing::kAwq},
      {"W8A16", kInt8Rows},
      {"W8A8_SQ_PER_CHANNEL", kInt8Rows, Format{.element = kInt8}, Smoothing::kSmoothQuant},
      {"W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", kInt8Rows, kInt8Rows, Smoothing::kSmoothQuant},
  };
  return kSchemes;
}

struct Alias {
  std::string_view name;
  std::string_view scheme;
};

constexpr auto kAliases = std::to_array<Alias>({{"fp8_pb_wo", "FP8_BLOCK_SCALES"},
                                                {"fp8_pc_pt", "FP8_PER_CHANNEL_PER_TOKEN"},
                                                {"int4_awq", "W4A16_AWQ"},
                                                {"int8_sq", "W8A8_SQ_PER_CHANNEL"},
                                                {"int8_wo", "W8A16"}});

// TensorRT-LLM takes an NVFP4 cache's scale as it takes an FP8 one's.
constexpr auto kCacheSchemes =
    std::to_array<CacheScheme>({{"FP8", kFp8, 448}, {"INT8", {.element = kInt8}, 127}, {"NVFP4", kNvfp4, 448}});

}  // namespace

const Scheme* find_scheme(std::string_view name) {
  const Alias* alias = find_named(kAliases, name);
  return find_named(schemes(), alias != nullptr ? alias->scheme : name);
}

const CacheScheme* find_cache_scheme(std::string_view name) { return find_named(kCacheSchemes, name); }
std::string scheme_names() { return names_of(schemes()); }
std::string cache_scheme_names() { return names_of(kCacheSchemes); }

const Scheme& uncalibrated_form(const Scheme& scheme) {
  const Element& element = scheme.weights.element;
  if (element == kE4M3) return *find_scheme("FP8_PER_CHANNEL_PER_TOKEN");
  if (element == kInt8) return *find_scheme("W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN");
  return *find_scheme(element == kInt4 ? "W4A16_AWQ" : "W4A16_NVFP4");
}

bool same_grid(const Scheme& first, const Scheme& second) {
  return same_grid(first.weights, second.weights) && first.inputs.has_value() == second.inputs.has_value() &&
         (!first.inputs || same_grid(*first.inputs, *second.inputs));
}

Scheme scheme_with(const Format& weights, const std::optional<Format>& inputs) {
  Scheme scheme{fmt::format("W{}A{}", weights.element.bits, inputs ? inputs->element.bits : 16), weights, inputs};
  if (weights.element.integer && !inputs) return scheme;
  for (const Scheme& known : schemes()) {
    if (same_grid(known, scheme)) return {known.name, weights, inputs};
  }
  for (const auto& [name, known] : presets()) {
    Scheme regrouped = known;
    if (weights.element == kInt4 && weights.block > 0) regrouped.weights.block = weights.block;
    if (same_grid(regrouped, scheme)) return {known.name, weights, inputs};
  }
  if (!weights.element.integer) scheme.name += fmt::format("_FP{}", weights.element.bits);
  return scheme;
}

std::string describe(const Scheme& scheme) {
  if (scheme.weights.rule == ScaleRule::kGgml) return scheme.name;
  const Scheme* usual = find_preset(scheme.name);
  if (usual != nullptr && !scheme.weights.element.integer && same_grid(*usual, scheme)) {
    return scheme.weights.power_of_two ? scheme.name + " (scales are powers of two)" : scheme.name;
  }
  return fmt::format("{} ({})", scheme.name, describe(scheme.weights));
}

}  // namespace tare
