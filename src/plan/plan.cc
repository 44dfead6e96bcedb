#include "plan/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "plan/selection.h"

namespace tare {
namespace {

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

void choose_schemes(const Model& model, const Inventory& inventory, const WeightSource& source, Plan& plan) {
  const std::vector<bool> quantized = select_sites(plan.recipe, model, inventory, source, plan.warnings);
  for (size_t site = 0; site < quantized.size(); ++site) {
    if (!quantized[site]) continue;
    plan.quantizes_biased_experts |= inventory.sites[site].role == Role::kExpert && inventory.sites[site].bias;
    for (const MatrixSpec& linear : inventory.sites[site].linears) {
      require_whole_blocks(linear, *plan.recipe.scheme, source);
      plan.schemes.emplace(linear.module, plan.recipe.scheme);
    }
  }
  plan.excluded = exclusion_list(model, inventory, quantized);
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
  for (const auto* names : {&leftovers.carried, &leftovers.unknown}) {
    for (const std::string& name : *names) plan.decisions.push_back({.tensor = *source.find(name), .declared = false});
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

Plan make_plan(const Recipe& recipe, const Model& model, const Inventory& inventory, const WeightSource& source) {
  Plan plan{.recipe = recipe, .warnings = recipe.warnings};
  choose_schemes(model, inventory, source, plan);
  decide_tensors(inventory, source, plan);
  if (recipe.cache != nullptr) {
    std::ranges::copy_if(inventory.caches, std::back_inserter(plan.caches), &CacheSpec::has_scales);
  }
  return plan;
}

}  // namespace tare
