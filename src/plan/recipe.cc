#include "plan/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/named.h"
#include "io/pasted_json.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

struct NamedExtent {
  std::string_view name;
  Extent extent;
};

constexpr auto kExtents =
    std::to_array<NamedExtent>({{"all", Extent::kAll}, {"mlp", Extent::kMlp}, {"experts", Extent::kExperts}});

constexpr int64_t kMaxRecipeBytes = 16 * kMiB;
constexpr size_t kMaxPatterns = 10'000;

constexpr std::array<std::string_view, 12> kKnownKeys{
    "quant_algo", "kv_cache_quant_algo", "group_size",    "has_zero_point", "pre_quant_scale", "exclude_modules",
    "ignore",     "kv_cache_scheme",     "config_groups", "producer",       "quant_method",    "quant_library"};

void check_details(const Field& entry, const Scheme& scheme, Recipe& recipe) {
  const Field group = entry["group_size"];
  if (scheme.weights.block > 0 && group.integer_or(scheme.weights.block) != scheme.weights.block) {
    group.fail(fmt::format("{} has blocks of {}", scheme.name, scheme.weights.block), "correct it, or leave it out");
  }
  const Field zero_point = entry["has_zero_point"];
  if (zero_point.boolean_or(false)) {
    zero_point.fail(fmt::format("{} has no zero point", scheme.name), "set it to false");
  }
  if (entry["pre_quant_scale"].boolean_or(false)) {
    recipe.warnings.push_back(
        fmt::format("{}: pre_quant_scale is ignored, since it means nothing beside {}", recipe.file, scheme.name));
  }
}

}  // namespace

std::optional<Extent> find_extent(std::string_view name) {
  const NamedExtent* row = find_named(kExtents, name);
  return row != nullptr ? std::optional(row->extent) : std::nullopt;
}

std::string extent_names() { return names_of(kExtents); }

Recipe read_recipe(const Path& file, const Scheme* scheme) {
  const Field root = read_pasted_json(file, kMaxRecipeBytes);
  const Field entry = root["quantization"].or_else(root["quantization_config"]).or_else(root);
  Recipe recipe{
      .scheme = scheme != nullptr ? scheme : read_scheme(entry), .cache = read_cache_scheme(entry), .file = file};
  if (recipe.scheme == nullptr) entry["quant_algo"].fail("it names no format for weights", "name one, or pass --algo");
  if (scheme == nullptr) check_details(entry, *recipe.scheme, recipe);
  for (const auto& [key, value] : entry.members()) {
    // A misspelt list of exclusions would otherwise quantize what it names.
    if (std::ranges::count(kKnownKeys, key) == 0 && value.present()) {
      value.fail("tare does not know this setting",
                 "remove it, or correct it to quant_algo, kv_cache_quant_algo, group_size or exclude_modules");
    }
  }
  const std::vector<std::string> patterns = read_exclusions(entry);
  if (patterns.size() > kMaxPatterns) {
    entry.fail(fmt::format("it has more than the limit of {} exclusions", kMaxPatterns), "use wildcards");
  }
  for (const std::string& pattern : patterns) recipe.listed_exclude.emplace_back(pattern);
  return recipe;
}

}  // namespace tare
