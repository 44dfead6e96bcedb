#include "methods/budget.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tare {
namespace {

using Groups = std::vector<std::vector<Offer>>;

double priced(const Offer& offer, double price) { return offer.loss + (price * static_cast<double>(offer.cost)); }

Offer operator+(const Offer& first, const Offer& second) {
  return {first.cost + second.cost, first.loss + second.loss};
}

// Returns the best offer if a unit of cost counts as `price` units of loss.
Offer best_at(const std::vector<Offer>& group, double price) {
  return std::ranges::min(group, {}, [&](const Offer& offer) { return std::pair(priced(offer, price), offer.cost); });
}

Offer total_at(const Groups& groups, double price) {
  Offer total;
  for (const std::vector<Offer>& group : groups) total = total + best_at(group, price);
  return total;
}

// Returns the lowest price (the Lagrange multiplier) at which the best offers fit the budget.
double clearing_price(const Groups& groups, int64_t budget) {
  constexpr int kHalvings = 100;
  double high = 1;  // It ends up above every loss, so that the cheapest offers win.
  for (const std::vector<Offer>& group : groups)
    high = std::max(high, 2 * std::ranges::max(group, {}, &Offer::loss).loss);
  expect(total_at(groups, high).cost <= budget);
  double low = 0;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (low + high) / 2;
    (total_at(groups, middle).cost <= budget ? high : low) = middle;
  }
  return high;
}

// A choice for the groups so far.
struct Partial {
  Offer sum;
  uint32_t before;  // It indexes the choices for one group fewer.
  uint32_t offer;
};

void drop_dominated(std::vector<Partial>& partials) {
  std::ranges::stable_sort(partials, {}, [](const Partial& own) { return std::pair(own.sum.cost, own.sum.loss); });
  size_t kept = 0;
  for (const Partial& partial : partials) {
    if (kept == 0 || partial.sum.loss < partials[kept - 1].sum.loss) partials[kept++] = partial;
  }
  partials.resize(kept);
  partials.shrink_to_fit();
}

}  // namespace

// Dynamic programming keeps the least loss for each cost, group by group. No choice within the budget loses less than
// its priced sum minus the priced budget, and this Lagrangian bound prunes all but a few.
std::vector<size_t> spend_budget(const Groups& groups, int64_t budget) {
  const double price = clearing_price(groups, budget);
  const double bound = priced({budget, total_at(groups, price).loss}, price) * (1 + 1e-9);
  std::vector<Offer> rests(groups.size() + 1);
  for (size_t i = groups.size(); i > 0; --i) rests[i - 1] = rests[i] + best_at(groups[i - 1], price);
  std::vector<std::vector<Partial>> stages{{Partial{}}};
  for (const std::vector<Offer>& group : groups) {
    const Offer rest = rests[stages.size()];
    std::vector<Partial> next;
    for (uint32_t before = 0; before < stages.back().size(); ++before) {
      for (uint32_t offer = 0; offer < group.size(); ++offer) {
        const Offer sum = stages.back()[before].sum + group[offer];
        if (sum.cost <= budget && priced(sum + rest, price) <= bound) next.push_back({sum, before, offer});
      }
    }
    drop_dominated(next);
    stages.push_back(std::move(next));
  }
  expect(!stages.back().empty());
  std::vector<size_t> chosen(groups.size());
  size_t index = stages.back().size() - 1;
  for (size_t group = groups.size(); group > 0; --group) {
    chosen[group - 1] = stages[group][index].offer;
    index = stages[group][index].before;
  }
  return chosen;
}

}  // namespace tare
