#include "methods/method.h"

#include <array>

#include "base/named.h"

namespace tare {
namespace {

constexpr auto kMethods = std::to_array<Method>({{"max"},
                                                 {"mse", true},
                                                 {"awq", true, Smoothing::kAwq},
                                                 {"smoothquant", true, Smoothing::kSmoothQuant},
                                                 {"gptq", true, Smoothing::kNone, true}});

}  // namespace

int64_t Method::gram_block(const Format& weights) const {
  constexpr int kLargest = 256;  // The search costs a block's size per weight and candidate.
  const bool fits = weights.block > 0 && weights.block <= kLargest && weights.block_rows == 1;
  return smoothing == Smoothing::kAwq && fits ? weights.block : 0;
}

const Method* find_method(std::string_view name) { return find_named(kMethods, name); }
std::string method_names() { return "best, " + names_of(kMethods); }

const Method& best_method(const Scheme& scheme, bool has_data) {
  if (has_data && scheme.smoothing != Smoothing::kNone) {
    return *find_method(scheme.smoothing == Smoothing::kAwq ? "awq" : "smoothquant");
  }
  // E4M3's error hardly depends on the scale. Per tensor, the search is what makes a fused group share one.
  return *find_method(scheme.weights.element == kE4M3 && scheme.weights.block != 0 ? "max" : "mse");
}

}  // namespace tare
