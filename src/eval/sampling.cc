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

}  // namespace

int32_t likeliest(std::span<const float> logits) {
  LogitTally tally;
  tally_logits({logits.data(), 1, std::ssize(logits)}, {}, 0, {&tally, 1});
  return tally.top_token;
}

int32_t choose_token(std::span<const float> logits, const Sampling& sampling, uint64_t sequence, uint64_t position) {
  const int32_t best = likeliest(logits);
  if (sampling.temperature == 0) return best;
  std::vector<double> weights =
      mapped(logits, [&](double logit) { return std::exp((logit - logits[best]) / sampling.temperature); });
  if (sampling.top_p < 1) keep_nucleus(weights, sampling.top_p);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const auto chosen = std::ranges::upper_bound(weights, draw(sampling.seed, sequence, position) * weights.back());
  return chosen != weights.end() ? static_cast<int32_t>(chosen - weights.begin()) : best;
}

}  // namespace tare
