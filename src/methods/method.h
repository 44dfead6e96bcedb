// The table of quantization methods, and of the steps that they are made of.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/scheme.h"

namespace tare {

enum class StepKind : uint8_t {
  kSolving,    // It has no effect without the solver.
  kTraining,   // It follows the solver, once the whole model is rounded.
  kTransform,  // It changes the basis of a linear's inputs or outputs, so that the source's adapters no longer fit.
  kSurveying,  // It is a transform that needs statistics of each input channel.
  kGraphOnly,  // Only ONNX graphs take it.
};

struct MethodStep {
  std::string_view name;  // Recipes and reports use it.
  StepKind kind;
};

inline constexpr auto kMethodSteps = std::to_array<MethodStep>({
    {"solver", StepKind::kSolving},           // GPTQ rounds the weights; see methods/gptq.h.
    {"second_sweep", StepKind::kSolving},     // Coordinate descent follows it.
    {"repair", StepKind::kSolving},           // The solver also cancels the errors in a site's inputs,
    {"residual_repair", StepKind::kSolving},  // and those in the residual stream that it adds to.
    {"token_weights", StepKind::kSolving},    // The Hessian weighs a token by the size of its residual stream.
    {"smoothing", StepKind::kSurveying},
    {"rotation", StepKind::kTransform},
    {"centering", StepKind::kSurveying},
    {"distillation", StepKind::kTraining},
    {"weight_scales", StepKind::kGraphOnly},       // This is the search that Method::searches stands for.
    {"residual_smoothing", StepKind::kGraphOnly},  // This and the next are in graph/quantize/smoothing.cc.
    {"equalization", StepKind::kGraphOnly},
    {"bias_correction", StepKind::kGraphOnly},
});

// A set of steps has a bit for each row of kMethodSteps.
using MethodSteps = uint32_t;

template <class Value>
constexpr MethodSteps steps_with(Value MethodStep::* column, std::type_identity_t<Value> value) {
  MethodSteps steps = 0;
  for (size_t row = 0; row < kMethodSteps.size(); ++row) steps |= kMethodSteps.at(row).*column == value ? 1U << row : 0;
  return steps;
}
constexpr MethodSteps step_named(std::string_view name) { return steps_with(&MethodStep::name, name); }

inline constexpr MethodSteps kSolver = step_named("solver");
inline constexpr MethodSteps kSecondSweep = step_named("second_sweep");
inline constexpr MethodSteps kRepair = step_named("repair");
inline constexpr MethodSteps kResidualRepair = step_named("residual_repair");
inline constexpr MethodSteps kTokenWeights = step_named("token_weights");
inline constexpr MethodSteps kSmoothing = step_named("smoothing");
inline constexpr MethodSteps kRotation = step_named("rotation");
inline constexpr MethodSteps kCentering = step_named("centering");
inline constexpr MethodSteps kDistillation = step_named("distillation");
inline constexpr MethodSteps kWeightScales = step_named("weight_scales");
inline constexpr MethodSteps kResidualSmoothing = step_named("residual_smoothing");
inline constexpr MethodSteps kEqualization = step_named("equalization");
inline constexpr MethodSteps kBiasCorrection = step_named("bias_correction");
inline constexpr MethodSteps kCheckpointSteps = ~steps_with(&MethodStep::kind, StepKind::kGraphOnly);
inline constexpr MethodSteps kGraphSteps = ~kCheckpointSteps | kSolver | kSmoothing;
inline constexpr MethodSteps kSolverSteps = steps_with(&MethodStep::kind, StepKind::kSolving);
inline constexpr MethodSteps kSurveyingSteps = steps_with(&MethodStep::kind, StepKind::kSurveying);
inline constexpr MethodSteps kTransformSteps = kSurveyingSteps | steps_with(&MethodStep::kind, StepKind::kTransform);

// Ignores letter case, and returns 0 for a name that is not among those steps.
MethodSteps find_step(std::string_view name, MethodSteps among = kCheckpointSteps);
std::vector<std::string> step_names(MethodSteps steps = kCheckpointSteps);

struct Method {
  std::string_view name;  // It is empty where a conversion keeps the source's codes.
  bool searches = false;  // It searches for the scales with the least error, instead of taking the plain ones.
  MethodSteps steps = 0;
  Smoothing smoothing = Smoothing::kMild;  // This applies if smoothing is among the steps.
  bool is_for_smoothing = false;           // It smooths even where `best` would not, and warns where it cannot.

  bool has(MethodSteps any) const { return (steps & any) != 0; }
  bool needs_data() const { return has(kSolver | kSurveyingSteps); }
  bool serves_graphs() const { return smoothing != Smoothing::kAwq && !has(kDistillation); }
  // Returns the block size of the BlockGram that its search weighs errors by, or 0 if it uses none.
  int64_t gram_block(const Format& weights) const;
};

// Ignores letter case. Returns null for an unknown name, and for "best".
const Method* find_method(std::string_view name);
bool names_best(std::string_view name);
std::string method_names(bool for_graphs = false);

// The default method applies no transform, unless the scheme is named after a transform.
Method best_method(const Scheme& scheme, bool has_data);
// Adds the transforms that lower this scheme's error.
Method with_transforms(Method method, const Scheme& scheme);

}  // namespace tare
