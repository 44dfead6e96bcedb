#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/scheme.h"

namespace tare {

// A set of the steps below, each of which a recipe can switch.
using MethodSteps = uint32_t;

inline constexpr MethodSteps kSolver = 1;          // Each weight's error is passed on to others.
inline constexpr MethodSteps kRepair = 2;          // The solver also makes up for the errors in a site's inputs,
inline constexpr MethodSteps kResidualRepair = 4;  // and for those in the residual stream that it adds to.
inline constexpr MethodSteps kTokenWeights = 8;
inline constexpr MethodSteps kSmoothing = 16;
inline constexpr MethodSteps kChannelOrder = 32;
inline constexpr MethodSteps kRotation = 64;
inline constexpr MethodSteps kCentering = 128;
// Those that need statistics of each input channel.
inline constexpr MethodSteps kSurveyingSteps = kSmoothing | kChannelOrder | kCentering;
// Those that change the basis of a linear's inputs or outputs, so that the source's adapters no longer fit.
inline constexpr MethodSteps kTransformSteps = kSmoothing | kChannelOrder | kRotation | kCentering;
// Those that are nothing without the solver.
inline constexpr MethodSteps kSolverSteps = kSolver | kRepair | kResidualRepair | kTokenWeights;

// In any letter case. 0 for an unknown name.
MethodSteps find_step(std::string_view name);
std::vector<std::string> step_names(MethodSteps steps = ~0U);

struct Method {
  std::string_view name;  // Empty where codes are carried over.
  bool searches = false;  // For the scales with the least error, in place of the plain ones.
  MethodSteps steps = 0;
  Smoothing smoothing = Smoothing::kMild;  // If that is among its steps.
  bool is_for_smoothing = false;           // So it smooths where `best` would not, and a site that cannot is named.

  bool has(MethodSteps any) const { return (steps & any) != 0; }
  bool needs_data() const { return has(kSolver | kSurveyingSteps); }
  // The block of the BlockGram that its search weighs errors by; 0 if it takes none.
  int64_t gram_block(const Format& weights) const;
};

// In any letter case. Null for an unknown name, and for "best".
const Method* find_method(std::string_view name);
bool names_best(std::string_view name);
std::string method_names();

// It keeps the source's basis, unless the scheme is named after a transform.
Method best_method(const Scheme& scheme, bool has_data);
// Adds the transforms that lower this scheme's error.
Method with_transforms(Method method, const Scheme& scheme);

}  // namespace tare
