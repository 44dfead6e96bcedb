#include "audit/code_histogram.h"

#include <cmath>
#include <numeric>
#include <span>

namespace tare {
namespace {

// Whether the counts rise to one peak at `centre` and are alike on both sides of it, as far as they can show.
bool is_bell_curve(std::span<const int64_t> counts, int centre) {
  constexpr double kFewest = 2048;
  constexpr double kLeastKurtosis = 2.2;  // A uniform distribution has 1.8, and a normal one 3.
  double total = 0;
  double mean = 0;
  double second = 0;
  double fourth = 0;
  for (int bin = 0; bin < std::ssize(counts); ++bin) {
    const auto count = static_cast<double>(counts[bin]);
    const double distance = bin - centre;
    total += count;
    mean += count * distance;
    second += count * distance * distance;
    fourth += count * std::pow(distance, 4);
  }
  if (total < kFewest || second < total || fourth * total < kLeastKurtosis * second * second) return false;
  const double spread = std::sqrt(second / total);
  // Clipping to a grid with one more negative code than positive ones moves the mean a little.
  if (std::abs(mean / total) > spread * (0.015 + (3 / std::sqrt(total)))) return false;
  const auto exceeds = [&](int bin, int other) {
    const auto sum = static_cast<double>(counts[bin] + counts[other]);
    return static_cast<double>(counts[bin] - counts[other]) > (0.02 * sum) + (3 * std::sqrt(sum));
  };
  return !exceeds(centre - 1, centre) && !exceeds(centre + 1, centre) && !exceeds(centre - 1, centre + 1) &&
         !exceeds(centre + 1, centre - 1) && !exceeds(centre + 2, centre + 1) && !exceeds(centre - 2, centre - 1);
}

}  // namespace

// INT8's steps are too fine for one of them to stand out.
bool CodeHistogram::is_off_by_one() const {
  return range_ <= 16 && (is_bell_curve(counts_, range_ - 1) || is_bell_curve(counts_, range_ + 1));
}

// Weights that merely lie to one side of zero can also be half the range away.
bool CodeHistogram::is_wrapped() const {
  const int64_t negative = std::reduce(counts_.begin(), counts_.begin() + range_);
  const int64_t total = std::reduce(counts_.begin(), counts_.end());
  if (5 * negative < total || 5 * negative > 4 * total) return false;
  std::vector<int64_t> wrapped(range_);
  for (size_t bin = 0; bin < counts_.size(); ++bin) wrapped[bin % range_] += counts_[bin];
  return is_bell_curve(wrapped, range_ / 2);
}

}  // namespace tare
