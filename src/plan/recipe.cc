#include "plan/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/named.h"

namespace tare {
namespace {

struct NamedExtent {
  std::string_view name;
  Extent extent;
};

constexpr auto kExtents =
    std::to_array<NamedExtent>({{"all", Extent::kAll}, {"mlp", Extent::kMlp}, {"experts", Extent::kExperts}});

template <class AnySetting, class AnyRecipe>
std::vector<AnySetting*> settings_in(AnyRecipe& recipe) {
  std::vector<AnySetting*> settings{&recipe.usual};
  for (auto& rule : recipe.rules) settings.push_back(&rule.setting);
  for (auto& choice : recipe.choices) settings.push_back(&choice);
  std::erase_if(settings, [](const Setting* setting) { return !setting->scheme; });
  return settings;
}

}  // namespace

std::optional<Extent> find_extent(std::string_view name) {
  const NamedExtent* row = find_named(kExtents, name);
  return row != nullptr ? std::optional(row->extent) : std::nullopt;
}

std::string extent_names() { return names_of(kExtents); }

Method Setting::resolve(bool has_data) const {
  Method resolved = method != nullptr ? *method : best_method(scheme.value_or(Scheme()), has_data);
  if (resolved.has(kDistillation)) {
    // It starts from `best`, with any transforms that the scheme is named after.
    const Method start = best_method(scheme.value_or(Scheme()), true);
    resolved.steps |= start.steps;
    resolved.smoothing = start.smoothing;
  }
  if (transforms) resolved = with_transforms(resolved, scheme.value_or(Scheme()));
  resolved.steps = (resolved.steps | added) & ~removed;
  if (!resolved.has(kSolver)) resolved.steps &= ~(kSolverSteps | kDistillation);
  return resolved;
}

std::vector<Setting*> Recipe::settings() { return settings_in<Setting>(*this); }
std::vector<const Setting*> Recipe::settings() const { return settings_in<const Setting>(*this); }

bool Recipe::needs_model(bool best_has_data) const {
  return cache != nullptr || !choices.empty() || std::ranges::any_of(settings(), [&](const Setting* setting) {
           return (setting->scheme && setting->scheme->has_static_inputs()) ||
                  setting->resolve(best_has_data).needs_data();
         });
}

std::optional<int> group_size_for(int64_t inputs) {
  for (const int size : {kUsualGroupSize, 64, 32}) {
    if (inputs % size == 0) return size;
  }
  return std::nullopt;
}

void set_group_size(Scheme& scheme, int64_t size, const Problem& where) {
  constexpr int64_t kMultiple = 16;
  Format& weights = scheme.weights;
  if (size == weights.block) return;
  Problem problem = where;
  if (!weights.element.integer || weights.rule == ScaleRule::kGgml || (weights.element == kInt8 && scheme.inputs)) {
    problem.cause = fmt::format("the weights of {} are always {}", scheme.name, describe(weights));
    problem.remedy = "leave the group size out";
  } else if (size != kWholeRow && (size <= 0 || size % kMultiple != 0 || size > kMiB)) {
    problem.cause = fmt::format("{} is not a valid group size", size);
    problem.remedy = "give a multiple of 16, such as 32, 64 or 128, or -1 for whole rows";
  } else {
    weights.block = static_cast<int>(size);
    return;
  }
  throw Error(problem);
}

}  // namespace tare
