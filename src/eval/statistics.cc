#include "eval/statistics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tare {
namespace {

double normal_quantile(double probability) {
  double low = -40;
  double high = 40;
  for (int halving = 0; halving < 100; ++halving) {
    const double middle = (low + high) / 2;
    (std::erfc(-middle / std::numbers::sqrt2) / 2 < probability ? low : high) = middle;
  }
  return low;
}

}  // namespace

HypothesisTest hypothesis_test(const ReferenceRow& row, int64_t samples) {
  const double scale = row.sigma * std::sqrt(2 / static_cast<double>(samples));
  const double margin = -normal_quantile(row.alpha) * scale;
  return {row.threshold.value_or(row.accuracy + (row.higher_is_better ? -margin : margin)),
          margin - (normal_quantile(row.beta) * scale)};
}

Estimate accuracy_of(std::span<const double> scores) {
  const auto count = static_cast<double>(scores.size());
  const double sum = std::reduce(scores.begin(), scores.end());
  double squares = 0;
  for (const double score : scores) squares += std::pow(score - (sum / count), 2);
  return {100 * sum / count, 100 * std::sqrt(squares / (count - 1) / count)};
}

bool beats_chance(std::span<const double> scores, double chance) {
  const int64_t count = std::ssize(scores);
  const auto right = static_cast<int64_t>(std::reduce(scores.begin(), scores.end()));
  const double odds = chance / (100 - chance);
  // Each term of the binomial distribution follows from the one before, in logarithms since the first underflows.
  double log_term = static_cast<double>(count) * std::log1p(-chance / 100);
  double fewer = 0;
  for (int64_t hits = 0; hits < right; ++hits) {
    fewer += std::exp(log_term);
    log_term += std::log(odds * static_cast<double>(count - hits) / static_cast<double>(hits + 1));
  }
  return fewer > 0.975;
}

double wilson_lower_bound(std::span<const double> scores) {
  const auto count = static_cast<double>(scores.size());
  const double right = std::reduce(scores.begin(), scores.end());
  const double z = normal_quantile(0.975);
  const double half_width = z * std::sqrt((right * (count - right) / count) + (z * z / 4));
  return 100 * std::max((right + (z * z / 2) - half_width) / (count + (z * z)), 0.0);
}

// The interval is that of Agresti and Min (2005). It adds half a question to each of the four outcomes, so it has
// some width even if no answer changed.
PairedDifference paired_difference(std::span<const double> model, std::span<const double> source) {
  PairedDifference paired;
  double sum = 0;
  double squares = 1;
  for (size_t index = 0; index < model.size(); ++index) {
    const double change = model[index] - source[index];
    paired.lost += change < 0 ? 1 : 0;
    paired.gained += change > 0 ? 1 : 0;
    sum += change;
    squares += change * change;
  }
  const auto count = static_cast<double>(model.size() + 2);
  const double half_width = normal_quantile(0.975) * std::sqrt(squares - (sum * sum / count)) / count;
  paired.difference = 100 * sum / static_cast<double>(model.size());
  paired.low = 100 * std::max((sum / count) - half_width, -1.0);
  paired.high = 100 * std::min((sum / count) + half_width, 1.0);
  return paired;
}

}  // namespace tare
