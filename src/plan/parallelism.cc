#include "plan/parallelism.h"

#include <algorithm>

namespace tare {
namespace {

bool divides(int ranks, const Site& site, const Scheme* scheme) {
  return std::ranges::all_of(site.linears, [&](const MatrixSpec& linear) {
    if (site.split == Split::kInputs) {
      return linear.cols % (int64_t{ranks} * std::max(scheme != nullptr ? scheme->weights.block : 1, 1)) == 0;
    }
    // Attention's outputs go by heads, and engines pad the vocabulary.
    return site.split == Split::kNone || (site.role != Role::kMlp && site.role != Role::kExpert) ||
           linear.rows % ranks == 0;
  });
}

}  // namespace

std::vector<int> tensor_parallel_sizes(const Plan& plan, const Inventory& inventory) {
  constexpr int kMostRanks = 64;
  std::vector<int> sizes;
  for (int ranks = 1; ranks <= kMostRanks; ranks *= 2) {
    const auto heads_divide = [&](const HeadCounts& heads) {
      return heads.queries % ranks == 0 && (heads.keys % ranks == 0 || ranks % heads.keys == 0);
    };
    const auto site_divides = [&](const Site& site) { return divides(ranks, site, plan.scheme_of(site)); };
    if (std::ranges::all_of(inventory.head_counts, heads_divide) &&
        std::ranges::all_of(inventory.sites, site_divides)) {
      sizes.push_back(ranks);
    }
  }
  return sizes;
}

}  // namespace tare
