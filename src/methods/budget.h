#pragma once

#include <cstdint>
#include <vector>

namespace tare {

struct Offer {
  int64_t cost = 0;
  double loss = 0;
};

// One offer of each group, so that the losses have the least sum that the budget allows: a multiple-choice knapsack,
// solved exactly. The budget covers the cheapest offers.
std::vector<size_t> spend_budget(const std::vector<std::vector<Offer>>& groups, int64_t budget);

}  // namespace tare
