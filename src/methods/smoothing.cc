#include "methods/smoothing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/lists.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/scale_search.h"

namespace tare {
namespace {

// divisor = input size ^ of_inputs / weight size ^ of_weights
struct Exponents {
  double of_inputs;
  double of_weights;
};

// AWQ tries the paper's form, which scales by the inputs alone and starts from no change. Both methods try the form
// that also divides by the weights (AutoAWQ's duo_scaling).
std::vector<Exponents> candidates_of(Smoothing smoothing) {
  std::vector<Exponents> candidates;
  for (int tenths = 0; tenths < 10; ++tenths) {
    const double alpha = tenths / 10.0;
    if (smoothing == Smoothing::kAwq) candidates.push_back({alpha, 0});
    if (tenths >= (smoothing == Smoothing::kAwq ? 1 : 4)) candidates.push_back({alpha, 1 - alpha});
  }
  return candidates;
}

// A channel that is dead in calibration need not be so later, so no size counts as under a thousandth of the mean.
template <class Number>
std::vector<double> log_sizes(const std::vector<Number>& sizes) {
  const double mean = std::accumulate(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size());
  if (!(mean > 0) || !std::isfinite(mean)) return std::vector<double>(sizes.size());
  return mapped(sizes, [&](double size) { return std::log(std::max(size / mean, 1e-3)); });
}

std::vector<double> log_roots(const Channels& channels) {
  return log_sizes(mapped(channels.squares, [](double sum) { return std::sqrt(sum); }));
}

std::vector<double> averaged_over_ties(const std::vector<double>& values, std::span<const int64_t> sources) {
  std::vector<double> sums(values.size());
  std::vector<double> counts(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    sums[sources[i]] += values[i];
    ++counts[sources[i]];
  }
  return mapped(sources, [&](int64_t source) { return sums[source] / counts[source]; });
}

std::vector<float> divisors_for(const std::vector<double>& inputs, const std::vector<double>& weights,
                                Exponents power) {
  const double limit = std::log(256.0);  // The tensor that absorbs the divisors may be stored as F16.
  std::vector<double> logs(inputs.size());
  for (size_t i = 0; i < logs.size(); ++i) logs[i] = (power.of_inputs * inputs[i]) - (power.of_weights * weights[i]);
  const double middle = std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size());
  return mapped<float>(logs, [&](double log) { return std::exp(std::clamp(log - middle, -limit, limit)); });
}

// Rounding errors are close to independent from channel to channel, so each counts by its input's mean square alone.
class ErrorModel {
 public:
  explicit ErrorModel(const SmoothingProblem& problem) : problem_(problem) { sample_.add(problem.sample); }

  double of(const std::vector<float>& divisors) { return from_weights(divisors) + from_inputs(divisors); }

 private:
  double mean_square(size_t channel) const {
    return problem_.inputs.squares[channel] / static_cast<double>(problem_.inputs.rows);
  }

  double from_weights(const std::vector<float>& divisors) {
    const Matrix scaled = scaled_.matrix(problem_.sample.rows, problem_.sample.cols);
    scale_columns(problem_.sample, divisors, scaled);
    encode(as_rows(scaled.data, scaled.rows, scaled.cols), round_by_max({{amax(scaled)}}, problem_.scheme.weights)[0],
           codes_);
    decode(codes_, static_cast<float>(codes_.tensor_scale), DType::kF32, decoded_);
    subtract_from(scaled, decoded_.matrix(scaled.rows, scaled.cols));
    Channels errors;
    errors.add(scaled);
    double sum = 0;
    for (size_t i = 0; i < divisors.size(); ++i) {
      sum += errors.squares[i] * mean_square(i) / (divisors[i] * divisors[i]);
    }
    return sum;
  }

  // An integer input's error is set by the step, and so by the largest input. A float's error is relative, so
  // smoothing does not change it.
  double from_inputs(const std::vector<float>& divisors) const {
    constexpr double kUsualPeak = 3;  // Within a token, a channel reaches about this multiple of its RMS.
    const std::optional<Format>& format = problem_.scheme.inputs;
    if (!format || !format->element.integer) return 0;
    double top = 0;
    double gain = 0;
    for (size_t i = 0; i < divisors.size(); ++i) {
      const double peak = problem_.inputs.peaks[i];
      top = std::max(
          top, (format->tensor_scale ? peak : std::min(peak, kUsualPeak * std::sqrt(mean_square(i)))) / divisors[i]);
      gain += sample_.squares[i] * divisors[i] * divisors[i];
    }
    return gain * std::pow(top / format->element.largest, 2) / 12;
  }

  const SmoothingProblem& problem_;
  Channels sample_;
  Buffer scaled_;
  Buffer decoded_;
  QuantizedTensor codes_;
};

}  // namespace

std::vector<float> choose_divisors(Smoothing smoothing, const SmoothingProblem& problem) {
  if (smoothing == Smoothing::kMild) {
    constexpr double kPower = 0.25;
    return divisors_for(averaged_over_ties(log_roots(problem.inputs), problem.sources),
                        averaged_over_ties(log_roots(problem.weights), problem.sources), {kPower, kPower});
  }
  const auto sizes = [&](const Channels& channels) {
    return averaged_over_ties(smoothing == Smoothing::kAwq ? log_sizes(channels.magnitudes) : log_sizes(channels.peaks),
                              problem.sources);
  };
  const std::vector<double> inputs = sizes(problem.inputs);
  const std::vector<double> weights = sizes(problem.weights);
  ErrorModel model(problem);
  std::vector<float> best(inputs.size(), 1);
  double least = std::numeric_limits<double>::infinity();
  for (const Exponents power : candidates_of(smoothing)) {
    std::vector<float> divisors = divisors_for(inputs, weights, power);
    if (const double error = model.of(divisors); error < least) {
      least = error;
      best = std::move(divisors);
    }
  }
  return best;
}

std::vector<float> smooth_quant_divisors(const Channels& inputs, const Channels& weights, double alpha) {
  return divisors_for(log_sizes(inputs.peaks), log_sizes(weights.peaks), {alpha, 1 - alpha});
}

}  // namespace tare
