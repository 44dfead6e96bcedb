#include "methods/ranges.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace tare {
namespace {

constexpr int64_t kBins = Histogram::kBins;
constexpr double kOutsidePercentile = 1e-4;  // This share of the values is cut off each end.

double bin_width(const Histogram& histogram) {
  return (static_cast<double>(histogram.extent.high) - histogram.extent.low) / kBins;
}

double centre_of(const Histogram& histogram, int64_t bin) {
  return histogram.extent.low + ((static_cast<double>(bin) + 0.5) * bin_width(histogram));
}

ValueRange by_percentile(const Histogram& histogram) {
  const std::vector<int64_t>& counts = histogram.counts;
  const double allowed = kOutsidePercentile * std::accumulate(counts.begin(), counts.end(), 0.0);
  const auto cut_bins = [&](int64_t first, int64_t step) {
    int64_t bins = 0;
    for (int64_t seen = counts[first]; static_cast<double>(seen) <= allowed && bins < kBins - 1;) {
      seen += counts[first + (step * ++bins)];
    }
    return static_cast<float>(static_cast<double>(bins) * bin_width(histogram));
  };
  const ValueRange range{std::min(histogram.extent.low + cut_bins(0, 1), 0.0F),
                         std::max(histogram.extent.high - cut_bins(kBins - 1, -1), 0.0F)};
  // A tensor that is nearly all zeros would lose its few values.
  return range.high - range.low > 2 * bin_width(histogram) ? range : histogram.extent;
}

// Within the grid, errors are taken to be spread evenly over a step, except that a value near 0 loses at most itself.
double squared_error(const Histogram& histogram, const AffineGrid& grid) {
  const double low = static_cast<double>(grid.lowest - grid.zero) * grid.scale;
  const double high = static_cast<double>(grid.highest - grid.zero) * grid.scale;
  const double within = std::pow(static_cast<double>(grid.scale), 2) / 12;
  double sum = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    if (histogram.counts[bin] == 0) continue;
    const double value = centre_of(histogram, bin);
    const double beyond = std::max({low - value, value - high, 0.0});
    const double error = std::abs(value) < grid.scale / 2 ? value * value : within + (beyond * beyond);
    sum += error * static_cast<double>(histogram.counts[bin]);
  }
  return sum;
}

// Returns the KL divergence of TensorRT's entropy calibration. It compares the values, clipped to the grid, with those
// inside the grid, after spreading each code's count over its occupied bins.
double divergence(const Histogram& histogram, const AffineGrid& grid) {
  struct Cell {
    double count = 0;
    double bins = 0;
    double entropy = 0;  // The sum of count x log count over its bins.
    double clipped = 0;
  };
  std::vector<Cell> cells(grid.highest - grid.lowest + 1);
  double total = 0;
  double within = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    const auto count = static_cast<double>(histogram.counts[bin]);
    if (count == 0) continue;
    const double code = std::round(centre_of(histogram, bin) / grid.scale) + grid.zero;
    Cell& cell = cells[static_cast<size_t>(std::clamp<double>(code, grid.lowest, grid.highest) - grid.lowest)];
    total += count;
    if (code < grid.lowest || code > grid.highest) {
      cell.clipped += count;
    } else {
      within += count;
      cell = {cell.count + count, cell.bins + 1, cell.entropy + (count * std::log(count)), cell.clipped};
    }
  }
  double sum = 0;
  for (const Cell& cell : cells) {
    const double spread = cell.count > 0 ? cell.count / cell.bins : 0.5;
    sum += cell.entropy - (cell.count * std::log(spread));
    if (cell.clipped > 0) sum += (cell.clipped + spread) * std::log(1 + (cell.clipped / spread));
  }
  return within > 0 ? (sum / total) + std::log(within / total) : HUGE_VAL;
}

// Each end in turn is drawn towards 0. Both move at once for a symmetric grid.
ValueRange search(const ValueRange& whole, bool symmetric, int steps,
                  const std::function<double(const ValueRange&)>& cost) {
  constexpr float kShrink = 0.96F;
  ValueRange best = whole;
  double least = cost(best);
  for (int sweep = 0; sweep < (symmetric ? 1 : 4); ++sweep) {
    ValueRange tried = best;
    float share = 1;
    for (int step = 0; step <= steps; ++step, share *= kShrink) {
      if (symmetric || sweep % 2 == 0) tried.high = whole.high * share;
      if (symmetric || sweep % 2 == 1) tried.low = whole.low * share;
      if (const double own = cost(tried); own < least) {
        least = own;
        best = tried;
      }
    }
  }
  return best;
}

}  // namespace

AffineGrid grid_for(const ValueRange& range, int bits, bool is_signed) {
  constexpr double kSmallestScale = 1e-12;  // The product of two must stay a normal F32.
  const int32_t top = (1 << (is_signed ? bits - 1 : bits)) - 1;
  const double span = is_signed ? std::max(range.high, -range.low) : static_cast<double>(range.high) - range.low;
  const auto scale = static_cast<float>(span > 0 ? std::max(span / top, kSmallestScale) : 1);
  if (is_signed) return {scale, 0, -top - 1, top};
  return {scale, std::clamp(static_cast<int32_t>(std::nearbyint(-range.low / scale)), 0, top), 0, top};
}

ValueRange choose_range(RangeRule rule, const Histogram& histogram, int bits, bool is_signed) {
  if (rule == RangeRule::kPercentile) return by_percentile(histogram);
  // A step of 16 bits is finer than a bin, and too fine to be worth any clipping.
  if (rule == RangeRule::kMinMax || bits > 8) return histogram.extent;
  const auto cost = rule == RangeRule::kMse ? squared_error : divergence;
  // KL stops at an eighth of the extent, where a code has two bins.
  return search(histogram.extent, is_signed, rule == RangeRule::kMse ? 80 : 50,
                [&](const ValueRange& range) { return cost(histogram, grid_for(range, bits, is_signed)); });
}

}  // namespace tare
