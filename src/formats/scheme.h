// The table of schemes. A scheme pairs a format for weights with one for activations, under a name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/format.h"

namespace tare {

// Says how smoothing chooses the factor that moves from each input channel into the weights. See methods/smoothing.h.
enum class Smoothing : uint8_t { kNone, kAwq, kSmoothQuant, kMild };

// What a `quant_algo` name stands for.
struct Scheme {
  std::string name;
  Format weights;
  std::optional<Format> inputs;            // It is empty if activations stay floats.
  Smoothing smoothing = Smoothing::kNone;  // The name implies this smoothing.

  bool has_static_inputs() const { return inputs && inputs->tensor_scale; }
  bool operator==(const Scheme&) const = default;
};

// What a `kv_cache_quant_algo` name stands for.
struct CacheScheme {
  std::string_view name;
  Format format;
  float top;  // The stored scale is the largest magnitude seen, divided by this.
};

// These ignore letter case, and accept ModelOpt's own spellings. They return null for an unknown name.
const Scheme* find_scheme(std::string_view name);
const CacheScheme* find_cache_scheme(std::string_view name);
std::string scheme_names();
std::string cache_scheme_names();

// Given a scheme with static input scales, returns the nearest whose inputs are scaled at run time or stay floats.
const Scheme& uncalibrated_form(const Scheme& scheme);

// Names the formats of a layout that stores no name: after a matching scheme of the table, or else like W8A16.
Scheme scheme_with(const Format& weights, const std::optional<Format>& inputs);

// Whether the two store and run alike, whatever they are called.
bool same_grid(const Scheme& first, const Scheme& second);

// Returns words such as "W4A16 (INT4 in groups of 128)".
std::string describe(const Scheme& scheme);

}  // namespace tare
