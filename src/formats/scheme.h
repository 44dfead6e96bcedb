#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/format.h"

namespace tare {

// How input channels are evened out, by moving a factor from each into the weights.
enum class Smoothing : uint8_t { kNone, kAwq, kSmoothQuant, kMild };

// What a `quant_algo` name stands for.
struct Scheme {
  std::string name;
  Format weights;
  std::optional<Format> inputs;            // None where they stay floats.
  Smoothing smoothing = Smoothing::kNone;  // What the name implies.

  bool has_static_inputs() const { return inputs && inputs->tensor_scale; }
  bool operator==(const Scheme&) const = default;
};

// What a `kv_cache_quant_algo` name stands for.
struct CacheScheme {
  std::string_view name;
  Format format;
  float top;  // The largest magnitude seen, over the stored scale.
};

// In any letter case, and also by ModelOpt's own spellings. Null for an unknown name.
const Scheme* find_scheme(std::string_view name);
const CacheScheme* find_cache_scheme(std::string_view name);
std::string scheme_names();
std::string cache_scheme_names();

// For a scheme with static input scales, the nearest whose inputs are scaled at run time or stay floats.
const Scheme& uncalibrated_form(const Scheme& scheme);

// For a layout that stores formats and no name: the scheme of the table that has them, or one named like W8A16.
Scheme scheme_with(const Format& weights, const std::optional<Format>& inputs);

// Whether the two store and run alike, whatever they are called.
bool same_grid(const Scheme& first, const Scheme& second);

// "W4A16 (INT4 in groups of 128)"
std::string describe(const Scheme& scheme);

}  // namespace tare
