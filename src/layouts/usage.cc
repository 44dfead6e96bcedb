#include "layouts/usage.h"

#include <algorithm>

namespace tare {
namespace {

// A lone linear may be several in one, as Mamba's is, which engines cut apart.
bool may_end_short(const Site& site, const MatrixSpec& linear) {
  if (site.role == Role::kExpert || &linear != &site.linears.back()) return false;
  return site.linears.size() > 1 || site.role == Role::kLatentAttention || site.role == Role::kHead;
}

}  // namespace

Usage Usage::of_model(const Inventory& inventory, const CacheScheme* cache) {
  Usage usage{.cache = cache, .quirks = inventory.quirks};
  if (!std::ranges::all_of(inventory.caches, &CacheSpec::has_scales)) usage.quirks.refuses_cache_scales = true;
  return usage;
}

void Usage::add_floats(const Site& site, const MatrixSpec& linear) {
  if (site.role == Role::kExpert) (linear.stacked > 0 ? float_stacks : float_experts) = true;
}

void Usage::add(const Site& site, const MatrixSpec& linear, const Scheme& scheme, bool pre_scaled,
                const std::string& variant) {
  const Format& format = scheme.weights;
  const bool partial_rows = linear.expert_rows() % format.block_rows != 0;
  const bool partial_cols = format.block_rows > 1 && linear.cols % format.block != 0;
  Use use{.scheme = scheme,
          .variant = variant,
          .role = site.role,
          .biased = site.bias && site.role == Role::kExpert,
          .stacked = linear.stacked > 0,
          .transposed = linear.transposed && linear.stacked == 0,
          .pre_scaled = pre_scaled,
          .partial_tiles = partial_rows || partial_cols,
          .ragged = partial_cols || (partial_rows && !may_end_short(site, linear)),
          .reordered = quirks.reorders_heads && site.role == Role::kAttention && site.split == Split::kOutputs};
  mixed = mixed || (!uses.empty() && !same_grid(uses[0].scheme, scheme));
  if (std::ranges::count(uses, use) == 0) uses.push_back(std::move(use));
}

Usage usage_of(const Plan& plan, const Inventory& inventory) {
  Usage usage = Usage::of_model(inventory, plan.cache);
  usage.restated = plan.safeguards.restated;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) {
      if (const Treatment* treatment = plan.treatment_of(linear)) {
        usage.add(site, linear, *treatment->scheme, treatment->pre_scaled);
      } else {
        usage.add_floats(site, linear);
      }
    }
  }
  return usage;
}

Usage usage_of(const Declaration& declaration) {
  Usage usage{.cache = declaration.cache,
              .mixed = declaration.groups.size() > 1,
              .is_whole = declaration.unsupported.empty(),
              .restated = declaration.restated};
  for (const SchemeGroup& group : declaration.groups) usage.uses.push_back({group.scheme, group.variant});
  return usage;
}

}  // namespace tare
