// Bit allocation for mixed precision: chooses one format for each group of layers, within a budget.
#pragma once

#include <cstdint>
#include <vector>

namespace tare {

struct Offer {
  int64_t cost = 0;
  double loss = 0;
};

// Picks one offer from each group, for the least total loss within the budget. This is a multiple-choice knapsack, and
// is solved exactly. The budget must cover the cheapest offers.
std::vector<size_t> spend_budget(const std::vector<std::vector<Offer>>& groups, int64_t budget);

}  // namespace tare
