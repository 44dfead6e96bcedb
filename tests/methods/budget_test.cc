#include "methods/budget.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

namespace tare {
namespace {

using Groups = std::vector<std::vector<Offer>>;

double least_by_trying_all(std::span<const std::vector<Offer>> groups, int64_t budget) {
  std::vector<Offer> sums{{}};
  for (const std::vector<Offer>& group : groups) {
    std::vector<Offer> longer;
    for (const Offer& sum : sums) {
      for (const Offer& offer : group) longer.push_back({sum.cost + offer.cost, sum.loss + offer.loss});
    }
    sums = longer;
  }
  std::erase_if(sums, [&](const Offer& sum) { return sum.cost > budget; });
  return std::ranges::min(sums, {}, &Offer::loss).loss;
}

Offer spent(const Groups& groups, int64_t budget) {
  Offer sum;
  const std::vector<size_t> chosen = spend_budget(groups, budget);
  for (size_t i = 0; i < groups.size(); ++i) {
    sum = {sum.cost + groups[i].at(chosen[i]).cost, sum.loss + groups[i].at(chosen[i]).loss};
  }
  return sum;
}

TEST(Budget, EqualsBruteForce) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (int round = 0; round < 2000; ++round) {
    Groups groups(1 + (random() % 7));
    int64_t least = 0;
    int64_t most = 0;
    for (std::vector<Offer>& group : groups) {
      group.resize(1 + (random() % 4));
      for (Offer& offer : group) {  // Ties and zeros in one round, and many magnitudes in the next.
        offer.cost = static_cast<int64_t>(1 + (random() % (round % 2 == 0 ? 4 : 4'000'000'000)));
        offer.loss = round % 4 < 2 ? static_cast<double>(random() % 3) : std::exp(5 * normal(random));
      }
      least += std::ranges::min(group, {}, &Offer::cost).cost;
      most += std::ranges::max(group, {}, &Offer::cost).cost;
    }
    const int64_t budget = least + ((most - least) * (round % 11) / 10);
    const Offer sum = spent(groups, budget);
    ASSERT_LE(sum.cost, budget) << round;
    ASSERT_DOUBLE_EQ(sum.loss, least_by_trying_all(groups, budget)) << round;
  }
}

TEST(Budget, IsSpentOnAThousandGroupsOfUnrelatedSizes) {
  std::mt19937 random(1);
  std::lognormal_distribution<double> loss;
  Groups groups;
  int64_t weights = 0;
  for (int i = 0; i < 1000; ++i) {
    const auto size = static_cast<int64_t>(1'000'000 + (random() % 50'000'000));
    const double coarse = loss(random);
    groups.push_back({{4 * size, coarse}, {8 * size, coarse / 12}, {16 * size, 0}});
    weights += size;
  }
  const Offer sum = spent(groups, 6 * weights);
  EXPECT_LE(sum.cost, 6 * weights);
  EXPECT_GT(sum.cost, (6 * weights) - (weights / 100));
  EXPECT_LT(sum.loss, spent(groups, 5 * weights).loss);
}

}  // namespace
}  // namespace tare
