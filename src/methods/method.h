// The table of quantization methods, and of the steps that they are made of.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/scheme.h"

namespace tare {

// A set of the steps below, each of which a recipe can switch.
using MethodSteps = uint32_t;

inline constexpr MethodSteps kSolver = 1;          // GPTQ rounds the weights; see methods/gptq.h.
inline constexpr MethodSteps kRepair = 2;          // The solver also makes up for the errors in a site's inputs,
inline constexpr MethodSteps kResidualRepair = 4;  // and for those in the residual stream that it adds to.
inline constexpr MethodSteps kTokenWeights = 8;    // The Hessian weighs a token by the size of its residual stream.
// Each of the next four is a file in transforms/.
inline constexpr MethodSteps kSmoothing = 16;
inline constexpr MethodSteps kChannelOrder = 32;
inline constexpr MethodSteps kRotation = 64;
inline constexpr MethodSteps kCentering = 128;
// These steps need statistics of each input channel.
inline constexpr MethodSteps kSurveyingSteps = kSmoothing | kChannelOrder | kCentering;
// These change the basis of a linear's inputs or outputs, so that the source's adapters no longer fit.
inline constexpr MethodSteps kTransformSteps = kSmoothing | kChannelOrder | kRotation | kCentering;
// These have no effect without the solver.
inline constexpr MethodSteps kSolverSteps = kSolver | kRepair | kResidualRepair | kTokenWeights;

// Ignores letter case, and returns 0 for an unknown name.
MethodSteps find_step(std::string_view name);
std::vector<std::string> step_names(MethodSteps steps = ~0U);

struct Method {
  std::string_view name;  // It is empty where a conversion keeps the source's codes.
  bool searches = false;  // It searches for the scales with the least error, instead of taking the plain ones.
  MethodSteps steps = 0;
  Smoothing smoothing = Smoothing::kMild;  // This applies if smoothing is among the steps.
  bool is_for_smoothing = false;           // It smooths even where `best` would not, and warns where it cannot.

  bool has(MethodSteps any) const { return (steps & any) != 0; }
  bool needs_data() const { return has(kSolver | kSurveyingSteps); }
  // Returns the block size of the BlockGram that its search weighs errors by, or 0 if it uses none.
  int64_t gram_block(const Format& weights) const;
};

// Ignores letter case. Returns null for an unknown name, and for "best".
const Method* find_method(std::string_view name);
bool names_best(std::string_view name);
std::string method_names();

// The default method applies no transform, unless the scheme is named after a transform.
Method best_method(const Scheme& scheme, bool has_data);
// Adds the transforms that lower this scheme's error.
Method with_transforms(Method method, const Scheme& scheme);

}  // namespace tare
