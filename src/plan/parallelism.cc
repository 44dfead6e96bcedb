#include "plan/parallelism.h"

#include <algorithm>

namespace tare {
namespace {

bool divides(int ranks, const Site& site, const Treatment* treatment) {
  const Format weights = treatment != nullptr ? treatment->scheme->weights : Format();
  return std::ranges::all_of(site.linears, [&](const MatrixSpec& linear) {
    if (site.split == Split::kInputs) {
      return ranks == 1 || linear.cols % (int64_t{ranks} * std::max(weights.block, 1)) == 0;
    }
    // Attention's outputs go by heads, and engines pad the vocabulary.
    return site.split == Split::kNone || (site.role != Role::kMlp && site.role != Role::kExpert) || ranks == 1 ||
           linear.expert_rows() % (int64_t{ranks} * weights.block_rows) == 0;
  });
}

}  // namespace

std::vector<int> tensor_parallel_sizes(const Plan& plan, const Inventory& inventory) {
  constexpr int kMostRanks = 64;
  std::vector<int> sizes;
  for (int ranks = 1; ranks <= kMostRanks; ranks *= 2) sizes.push_back(ranks);
  for (const HeadCounts& heads : inventory.head_counts) {
    std::erase_if(sizes, [&](int ranks) {
      return heads.queries % ranks != 0 || (heads.keys % ranks != 0 && ranks % heads.keys != 0);
    });
  }
  for (const Site& site : inventory.sites) {
    std::erase_if(sizes,
                  [&, treatment = plan.treatment_of(site)](int ranks) { return !divides(ranks, site, treatment); });
  }
  return sizes;
}

}  // namespace tare
