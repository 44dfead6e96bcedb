#include "eval/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "base/lists.h"
#include "kernels/softmax.h"

namespace tare {
namespace {

// Returns a number in [0, 1). The standard fixes seed_seq's output, so it is the same everywhere.
double draw(uint64_t seed, uint64_t sequence, uint64_t position) {
  std::seed_seq mixer{seed, seed >> 32, sequence, position};
  std::array<uint32_t, 2> words{};
  mixer.generate(words.begin(), words.end());
  return std::ldexp(static_cast<double>((uint64_t{words[0]} << 21) | (words[1] >> 11)), -53);
}

void keep_nucleus(std::vector<double>& weights, double top_p) {
  const double total = std::reduce(weights.begin(), weights.end());
  // Even together, the tokens below this have less probability than is cut.
  const double negligible = (1 - top_p) * total / static_cast<double>(weights.size());
  std::vector<std::pair<double, size_t>> ranked;
  for (size_t token = 0; token < weights.size(); ++token) {
    if (weights[token] >= negligible * 0.999) ranked.emplace_back(-weights[token], token);
  }
  std::ranges::sort(ranked);
  std::ranges::fill(weights, 0);
  double kept = 0;
  for (const auto& [negated, token] : ranked) {
    kept += weights[token] = -negated;
    if (kept >= top_p * total) break;
  }
}

// Returns the index at which the running sum passes `share` of the total, and makes `share` the place within that
// weight. It spoils the weights.
int64_t pick(std::vector<double>& weights, double& share, int64_t fallback) {
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const double place = share * weights.back();
  const auto chosen = std::ranges::upper_bound(weights, place);
  if (chosen == weights.end()) return fallback;
  const double before = chosen != weights.begin() ? chosen[-1] : 0;
  share = (place - before) / (*chosen - before);
  return chosen - weights.begin();
}

// Sums parts of the vocabulary with SIMD and picks one, which leaves few exponentials to take one by one.
Range drawn_part(std::span<const float> logits, double& share) {
  const std::vector<Range> parts = cut(std::ssize(logits), 512);
  std::vector<LogitTally> tallies(parts.size());
  for (size_t i = 0; i < parts.size(); ++i)
    tally_logits({&logits[parts[i].first], 1, parts[i].count}, {}, 0, {&tallies[i], 1});
  const auto best = std::ranges::max_element(tallies, {}, &LogitTally::top);
  std::vector<double> weights =
      mapped(tallies, [&](const LogitTally& tally) { return tally.total * std::exp(double{tally.top} - best->top); });
  return parts[pick(weights, share, best - tallies.begin())];
}

}  // namespace

int32_t likeliest(std::span<const float> logits) {
  LogitTally tally;
  tally_logits({logits.data(), 1, std::ssize(logits)}, {}, 0, {&tally, 1});
  return tally.top_token;
}

int32_t choose_token(std::span<const float> logits, const Sampling& sampling, uint64_t sequence, uint64_t position) {
  if (sampling.temperature == 0) return likeliest(logits);
  double share = draw(sampling.seed, sequence, position);
  const Range part =
      sampling.temperature == 1 && sampling.top_p == 1 ? drawn_part(logits, share) : Range{0, std::ssize(logits)};
  logits = logits.subspan(part.first, part.count);
  const int32_t best = likeliest(logits);
  std::vector<double> weights =
      mapped(logits, [&](double logit) { return std::exp((logit - logits[best]) / sampling.temperature); });
  if (sampling.top_p < 1) keep_nucleus(weights, sampling.top_p);
  return static_cast<int32_t>(part.first + pick(weights, share, best));
}

}  // namespace tare
