#include "plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr std::string_view kHeadModule = "lm_head";

bool is_quantizable(const Site& site) { return site.role == Role::kAttention || site.role == Role::kMlp; }

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

void require_matches(const Pattern& pattern, const Inventory& inventory, const WeightSource& source) {
  const auto names_tensor = [&](const TensorInfo& tensor) { return pattern.matches(module_of(tensor.name)); };
  const auto names_group = [&](const Site& site) {
    return !site.fused_module.empty() && pattern.matches(site.fused_module);
  };
  if (pattern.matches(std::string(kHeadModule)) || std::ranges::any_of(source.tensors(), names_tensor) ||
      std::ranges::any_of(inventory.sites, names_group)) {
    return;
  }
  const auto example = std::ranges::find_if(inventory.sites, is_quantizable);
  throw Error(
      {.place = "--exclude",
       .cause = fmt::format("\"{}\" matches no module of this model", pattern.text()),
       .remedy = fmt::format("use whole parts of a name such as {}, or *, and give each pattern its own --exclude",
                             example->linears[0].module)});
}

// Adds to `widened` the members that are excluded only because they are fused with one that is.
bool is_excluded(const Site& site, const std::vector<Pattern>& patterns, std::vector<std::string>& widened) {
  const auto matched = [&](const std::string& module) {
    return std::ranges::any_of(patterns, [&](const Pattern& pattern) { return pattern.matches(module); });
  };
  std::vector<std::string> others;
  for (const MatrixSpec& linear : site.linears) {
    if (!matched(linear.module)) others.push_back(linear.module);
  }
  if (others.size() == site.linears.size()) return !site.fused_module.empty() && matched(site.fused_module);
  widened.insert(widened.end(), others.begin(), others.end());
  return true;
}

void require_whole_blocks(const MatrixSpec& linear, const Scheme& scheme, const WeightSource& source) {
  const int block = scheme.weights.block;
  if (block == 0 || linear.cols % block == 0) return;
  throw Error(
      {.file = source.find(linear.weight_name())->file,
       .place = linear.weight_name(),
       .cause = fmt::format("its {} inputs do not divide into {}'s blocks of {}", linear.cols, scheme.name, block),
       .remedy =
           fmt::format("pass --exclude {}, or choose --algo FP8", linear.module.substr(linear.module.rfind('.') + 1))});
}

void choose_schemes(const Inventory& inventory, const WeightSource& source, Plan& plan) {
  for (const Pattern& pattern : plan.recipe.exclude) require_matches(pattern, inventory, source);
  std::vector<std::string> widened;
  for (const Site& site : inventory.sites) {
    const bool kept = !is_quantizable(site) || is_excluded(site, plan.recipe.exclude, widened);
    for (const MatrixSpec& linear : site.linears) {
      if (kept) {
        plan.excluded.push_back(linear.module);
      } else {
        require_whole_blocks(linear, *plan.recipe.scheme, source);
        plan.schemes.emplace(linear.module, plan.recipe.scheme);
      }
    }
  }
  if (plan.schemes.empty()) {
    throw Error({.place = "--exclude", .cause = "it leaves nothing to quantize", .remedy = "use narrower patterns"});
  }
  if (!widened.empty()) {
    plan.warnings.push_back(
        fmt::format("also excluded, since engines fuse them with an excluded layer: {}", some_of(widened)));
  }
  // Engines build a head even where it is tied, and would expect it quantized.
  if (std::ranges::count(plan.excluded, kHeadModule) == 0) plan.excluded.emplace_back(kHeadModule);
  std::ranges::sort(plan.excluded);
}

void decide_tensors(const Inventory& inventory, const WeightSource& source, Plan& plan) {
  std::unordered_map<std::string, const MatrixSpec*> linears;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) linears.emplace(linear.weight_name(), &linear);
  }
  for (const Parameter& parameter : inventory.parameters) {
    Decision& decision = plan.decisions.emplace_back(*source.find(parameter.name));
    if (const auto linear = linears.find(parameter.name); linear != linears.end()) {
      decision.matrix = *linear->second;
      if (const auto scheme = plan.schemes.find(linear->second->module); scheme != plan.schemes.end()) {
        decision.scheme = scheme->second;
      }
    }
  }
  const Leftovers leftovers = inventory.leftovers(source);
  plan.dropped = leftovers.buffers;
  for (const std::string& name : leftovers.unknown) {
    plan.decisions.push_back({.tensor = *source.find(name), .declared = false});
  }
  if (!leftovers.unknown.empty()) {
    plan.warnings.push_back(fmt::format("copied unchanged, but no part of the model that config.json describes: {}",
                                        some_of(leftovers.unknown)));
  }
}

}  // namespace

const Scheme* Plan::scheme_of(const Site& site) const {
  const auto scheme = schemes.find(site.linears[0].module);
  return scheme != schemes.end() ? scheme->second : nullptr;
}

Plan make_plan(const Recipe& recipe, const Inventory& inventory, const WeightSource& source) {
  Plan plan{.recipe = recipe};
  choose_schemes(inventory, source, plan);
  decide_tensors(inventory, source, plan);
  const auto rounded_before = [&](const Decision& decision) {
    return decision.matrix && source.is_quantized(*decision.matrix);
  };
  if (std::ranges::any_of(plan.decisions, rounded_before)) {
    plan.warnings.emplace_back("the source is already quantized, so its error adds to the errors reported here");
  }
  if (recipe.cache != nullptr) plan.caches = inventory.caches;
  return plan;
}

}  // namespace tare
