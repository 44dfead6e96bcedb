#include "kernels/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/lists.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "kernels/state_space.h"

namespace tare {
namespace {

constexpr double kClosed = -std::numeric_limits<double>::infinity();

// Returns the indices of the `count` largest values. The earlier of two equal ones comes first.
std::vector<int64_t> top_k(std::span<const double> values, int64_t count) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](int64_t a, int64_t b) { return values[a] > values[b] || (values[a] == values[b] && a < b); });
  order.resize(count);
  return order;
}

std::vector<double> router_scores(const Routing& routing, std::span<const float> logits) {
  std::vector<double> scores(logits.size());
  if (routing.scoring != Scoring::kSoftmax) {
    std::ranges::transform(logits, scores.begin(), [&](float logit) {
      return routing.scoring == Scoring::kSigmoid ? 1 / (1 + std::exp(-double{logit})) : std::sqrt(softplus(logit));
    });
    return scores;
  }
  const double top = std::ranges::max(logits);
  std::ranges::transform(logits, scores.begin(), [&](double logit) { return std::exp(logit - top); });
  const double total = std::reduce(scores.begin(), scores.end());
  for (double& score : scores) score /= total;
  return scores;
}

void close_groups(const Routing& routing, std::span<double> merits) {
  const int64_t size = std::ssize(merits) / routing.groups;
  std::vector<double> group_merits(routing.groups);
  for (int64_t group = 0; group < routing.groups; ++group) {
    const auto members = merits.subspan(group * size, size);
    for (const int64_t best : top_k(members, std::min(routing.best_of_group, size)))
      group_merits[group] += members[best];
  }
  const std::vector<int64_t> open = top_k(group_merits, routing.open_groups);
  for (int64_t group = 0; group < routing.groups; ++group) {
    if (std::ranges::count(open, group) == 0) std::ranges::fill(merits.subspan(group * size, size), kClosed);
  }
}

using Picks = std::vector<std::pair<int64_t, float>>;  // Each pair is an expert and its routing weight.

std::vector<int64_t> best_experts(const Routing& routing, std::span<const float> logits,
                                  const std::vector<double>& scores, std::span<const float> bias) {
  std::vector<double> merits(logits.begin(), logits.end());  // Logits order the experts even where scores saturate.
  if (!bias.empty() || routing.groups > 1) merits = scores;
  for (size_t expert = 0; expert < bias.size(); ++expert) merits[expert] += bias[expert];
  if (routing.groups > 1) close_groups(routing, merits);
  return top_k(merits, routing.chosen);
}

Picks pick_experts(const Routing& routing, std::span<const float> logits, const Routing::Learned& learned,
                   int64_t token) {
  const std::vector<double> scores = router_scores(routing, logits);
  std::vector<int64_t> chosen;
  if (learned.experts.empty()) {
    chosen = best_experts(routing, logits, scores, learned.bias);
  } else {
    append(chosen, learned.experts.subspan(token * routing.chosen, routing.chosen));
  }
  double total = 1e-20;
  for (const int64_t expert : chosen) total += scores[expert];
  Picks picks;
  for (const int64_t expert : chosen) {
    picks.emplace_back(expert, static_cast<float>(routing.scale * scores[expert] / (routing.renormalize ? total : 1)));
  }
  return picks;
}

}  // namespace

void assign_experts(const Routing& routing, const Routing::Learned& learned, ConstMatrix logits, int64_t first_token,
                    std::span<Assignment> assignments) {
  Buffer memory;
  logits = to_host(logits, memory);
  std::vector<Picks> picks(logits.rows);
  parallel_tasks(logits.rows, [&](int64_t row) {
    picks[row] = pick_experts(routing, {logits.row(row), static_cast<size_t>(logits.cols)}, learned, row);
  });
  for (int64_t row = 0; row < logits.rows; ++row) {
    for (const auto& [expert, weight] : picks[row]) {
      auto& [tokens, weights] = assignments[expert];
      const float gained = learned.gains.empty() ? weight : weight * learned.gains[expert];
      // A table may name an expert twice.
      if (!tokens.empty() && tokens.back() == first_token + row) {
        weights.back() += gained;
        continue;
      }
      tokens.push_back(first_token + row);
      weights.push_back(gained);
    }
  }
}

void assign_experts_backward(const Routing& routing, ConstMatrix logits, std::span<const Assignment> gradients,
                             Matrix sums) {
  const bool sigmoid = routing.scoring == Scoring::kSigmoid;
  std::array<Buffer, 3> memory;
  logits = to_host(logits, memory[0]);
  std::vector<Picks> picks(logits.rows);
  for (int64_t expert = 0; expert < std::ssize(gradients); ++expert) {
    const auto& [tokens, own] = gradients[expert];
    for (size_t i = 0; i < tokens.size(); ++i) picks[tokens[i]].emplace_back(expert, own[i]);
  }
  const Matrix by_logits = memory[1].matrix(logits.rows, logits.cols);
  set_to_zero(by_logits);
  parallel_rows(logits, [&](int64_t row) {
    const std::vector<double> scores = router_scores(routing, {logits.row(row), static_cast<size_t>(logits.cols)});
    double total_score = 1e-20;
    double total_gradient = 0;
    for (const auto& [expert, gradient] : picks[row]) {
      total_score += scores[expert];
      total_gradient += gradient;
    }
    for (const auto& [expert, gradient] : picks[row]) {
      const double by_log_score = gradient - (routing.renormalize ? total_gradient * scores[expert] / total_score : 0);
      by_logits.row(row)[expert] = static_cast<float>(by_log_score * (sigmoid ? 1 - scores[expert] : 1));
    }
    if (sigmoid || routing.renormalize) return;  // Otherwise every logit is in the softmax's denominator.
    for (int64_t expert = 0; expert < logits.cols; ++expert)
      by_logits.row(row)[expert] -= static_cast<float>(total_gradient * scores[expert]);
  });
  add_into(to_device(by_logits, memory[2]), sums);
}

}  // namespace tare
