#include "methods/method.h"

#include "base/named.h"

namespace tare {
namespace {

constexpr auto kMethods = std::to_array<Method>({{"max"},
                                                 {"mse", true},
                                                 {"awq", true, kSmoothing, Smoothing::kAwq, true},
                                                 {"smoothquant", true, kSmoothing, Smoothing::kSmoothQuant, true},
                                                 {"gptq", true, kSolverSteps},
                                                 {"distill", true, kSolverSteps | kDistillation}});

}  // namespace

MethodSteps find_step(std::string_view name, MethodSteps among) { return step_named(lower_case(name)) & among; }

std::vector<std::string> step_names(MethodSteps steps) {
  std::vector<std::string> names;
  for (const MethodStep& row : kMethodSteps) {
    if ((steps & step_named(row.name)) != 0) names.emplace_back(row.name);
  }
  return names;
}

int64_t Method::gram_block(const Format& weights) const {
  constexpr int kLargest = 256;  // The search costs a block's size per weight and candidate.
  const bool fits = weights.block > 0 && weights.block <= kLargest && weights.block_rows == 1;
  return smoothing == Smoothing::kAwq && fits && !has(kSolver | kCentering) ? weights.block : 0;
}

const Method* find_method(std::string_view name) { return find_named(kMethods, name); }
bool names_best(std::string_view name) { return lower_case(name) == "best"; }

std::string method_names(bool for_graphs) {
  std::string names = "best";
  for (const Method& method : kMethods) {
    if (!for_graphs || method.serves_graphs()) names += ", " + std::string(method.name);
  }
  return names;
}

Method best_method(const Scheme& scheme, bool has_data) {
  if (scheme.weights.element.bits >= 16) return *find_method("max");  // GGUF's floats have nothing to solve.
  if (!has_data) {
    // E4M3's error hardly depends on the scale. Per tensor, the search is what makes a fused group share one.
    return *find_method(scheme.weights.element == kE4M3 && scheme.weights.block != 0 ? "max" : "mse");
  }
  Method method = *find_method("gptq");
  method.name = "best";
  // TensorRT-LLM calls all INT4 in groups AWQ, so those names do not ask for smoothing.
  const bool asks_for_smoothing = scheme.smoothing != Smoothing::kNone && scheme.weights.element != kInt4;
  return asks_for_smoothing ? with_transforms(method, scheme) : method;
}

Method with_transforms(Method method, const Scheme& scheme) {
  if (scheme.weights.element.tuning.wants_transforms) method.steps |= kSmoothing | kRotation;
  if (scheme.inputs) method.steps |= kCentering;
  if (scheme.inputs && scheme.inputs->element.integer && !method.is_for_smoothing) {
    method.steps |= kSmoothing;
    method.smoothing = Smoothing::kSmoothQuant;
  }
  return method;
}

}  // namespace tare
