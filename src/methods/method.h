#pragma once

#include <string>
#include <string_view>

#include "formats/scheme.h"

namespace tare {

// A fixed choice of steps.
struct Method {
  std::string_view name;
  bool searches = false;  // For the scales with the least error, in place of the plain ones.
  Smoothing smoothing = Smoothing::kNone;
  bool solves = false;  // Each weight's error is passed on to others, and earlier layers' errors are repaired.

  bool needs_data() const { return smoothing != Smoothing::kNone || solves; }
  // The block of the BlockGram that its search weighs errors by; 0 if it takes none.
  int64_t gram_block(const Format& weights) const;
};

// In any letter case. Null for an unknown name, and for "best".
const Method* find_method(std::string_view name);
std::string method_names();

const Method& best_method(const Scheme& scheme, bool has_data);

}  // namespace tare
