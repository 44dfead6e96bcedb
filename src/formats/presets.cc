#include "formats/presets.h"

#include <vector>

#include "base/named.h"
#include "formats/ggml.h"

namespace tare {

std::span<const Preset> presets() {
  static const std::vector<Preset> kPresets = [] {
    const auto same_as = [](std::string_view name) { return *find_scheme(name); };
    const Format int4 = same_as("W4A16_AWQ").weights;
    Format with_zeros = int4;
    with_zeros.zero_point = true;
    // These names ask for no smoothing, so adapters still fit unless --transforms is given.
    Scheme int8 = same_as("W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN");
    int8.smoothing = Smoothing::kNone;
    return std::vector<Preset>{
        {"FP8_DYNAMIC", same_as("FP8_PER_CHANNEL_PER_TOKEN")},
        {"FP8_BLOCK", same_as("FP8_BLOCK_SCALES")},
        {"NVFP4A16", same_as("W4A16_NVFP4")},
        {"MXFP4A16", same_as("W4A16_MXFP4")},
        {"W8A8", int8},
        {"INT8", int8},
        {"W4A16_ASYM", {"W4A16", with_zeros}},
        {"W3A16", {"W3A16", {.element = kInt3, .block = int4.block}}},
        {"W2A16", {"W2A16", {.element = kInt2, .block = int4.block}}},
        {"W4AFP8", {"W4AFP8", int4, kFp8Rows}},
        {"W4A8", {"W4A8", int4, int8.inputs}},
        {"W4A4", {"W4A4", int4, Format{.element = kInt4, .block = kWholeRow}}},
        {"MXFP8A16", {"MXFP8A16", kMxfp8}},
        {"MXFP4XFP8", {"MXFP4XFP8", kMxfp4, same_as("FP8_BLOCK_SCALES").inputs}},
    };
  }();
  return kPresets;
}

const Scheme* find_preset(std::string_view name) {
  const Preset* preset = find_named(presets(), name);
  if (preset != nullptr) return &preset->scheme;
  const Scheme* scheme = find_scheme(name);
  return scheme != nullptr ? scheme : find_named(ggml_mixes(), name);
}

std::string preset_names() { return scheme_names() + ", " + names_of(presets()) + ", " + names_of(ggml_mixes()); }

std::string preset_name(const Scheme& scheme) {
  const Scheme* own = find_scheme(scheme.name);
  const auto stands_for_it = [&](const Scheme& named) {
    return named.name == scheme.name && named.smoothing == scheme.smoothing &&
           named.weights.zero_point == scheme.weights.zero_point;
  };
  if (own != nullptr && stands_for_it(*own)) return scheme.name;
  for (const Preset& preset : presets()) {
    if (stands_for_it(preset.scheme)) return std::string(preset.name);
  }
  return scheme.name;
}

}  // namespace tare
