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

}  // namespace

std::optional<Extent> find_extent(std::string_view name) {
  const NamedExtent* row = find_named(kExtents, name);
  return row != nullptr ? std::optional(row->extent) : std::nullopt;
}

std::string extent_names() { return names_of(kExtents); }

const Method& Recipe::method_of(const Setting& setting) const {
  return setting.method != nullptr ? *setting.method : best_method(*setting.scheme, has_data);
}

bool Recipe::needs_model() const {
  const auto needs = [&](const Setting& setting) {
    return setting.scheme && (setting.scheme->has_static_inputs() || method_of(setting).needs_data());
  };
  return cache != nullptr || needs(usual) || std::ranges::any_of(rules, needs, &Rule::setting);
}

void set_group_size(Scheme& scheme, int64_t size, const Problem& where) {
  constexpr int64_t kMultiple = 16;
  Format& weights = scheme.weights;
  if (size == weights.block) return;
  Problem problem = where;
  if (!weights.element.integer || (scheme.inputs && scheme.inputs->element.integer)) {
    problem.cause = fmt::format("the weights of {} are always {}", scheme.name, describe(weights));
    problem.remedy = "leave the group size out";
  } else if (size != kWholeRow && (size <= 0 || size % kMultiple != 0 || size > kMiB)) {
    problem.cause = fmt::format("{} is no size for a group", size);
    problem.remedy = "give a multiple of 16, such as 32, 64 or 128, or -1 for whole rows";
  } else {
    weights.block = static_cast<int>(size);
    return;
  }
  throw Error(problem);
}

}  // namespace tare
