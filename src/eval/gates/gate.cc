#include "eval/gates/gate.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/lists.h"
#include "eval/statistics.h"

namespace tare {
namespace {

Gate loss_gate(double max_loss, std::string_view metric, double score, double reference, bool higher_is_better,
               std::string origin) {
  const double threshold = reference + (higher_is_better ? -max_loss : max_loss);
  return {"max_loss", metric, score, reference, threshold, higher_is_better, std::move(origin)};
}

// Gives the reason why a gate is inconclusive, or nothing if the scores are above chance.
std::string at_chance(std::string_view whose, const std::vector<double>& scores, double chance) {
  if (beats_chance(scores, chance)) return "";
  return fmt::format(
      "{} score of {:.1f} on {} questions is no better than chance, which gives {:g} by guessing, so a broken model "
      "would do as well; raise --samples, or use --task kl",
      whose, accuracy_of(scores).mean, scores.size(), chance);
}

// Chance has no meaning for a row where lower is better, since that holds no accuracy.
std::string at_chance(const ReferenceRow& row, const QuestionScores& scores) {
  if (!row.higher_is_better) return "";
  if (row.accuracy > scores.chance) return at_chance("the model's", scores.model, scores.chance);
  return fmt::format(
      "the row's accuracy of {:g} is no better than chance, which gives {:g} by guessing; use --against, or --task kl",
      row.accuracy, scores.chance);
}

}  // namespace

Gate text_gate(double max_loss, bool is_kl, const Metrics& metrics) {
  constexpr int64_t kFewestPositions = 100;  // Per-token losses have long tails, which fewer would not show.
  expect(metrics.comparison.has_value());
  const Comparison& comparison = *metrics.comparison;
  Gate gate = is_kl ? loss_gate(max_loss, "KL", comparison.kl.mean, 0, false, "")
                    : loss_gate(max_loss, "perplexity", metrics.perplexity.mean, comparison.source_perplexity.mean,
                                false, "the source");
  const double upper = is_kl ? comparison.most_kl : comparison.most_perplexity;
  if (metrics.positions < kFewestPositions) {
    gate.inconclusive =
        fmt::format("{} scored tokens are too few to show a loss; get at least {} with --data, --samples and --length",
                    metrics.positions, kFewestPositions);
  } else if (gate.admits(gate.score) && !gate.admits(upper)) {
    gate.inconclusive =
        fmt::format("the 95% interval reaches {:.5g}, so it is too wide for --max-loss; raise --samples", upper);
  }
  return gate;
}

Gate source_gate(double max_loss, const QuestionScores& scores) {
  Gate gate = loss_gate(max_loss, scores.metric, accuracy_of(scores.model).mean, accuracy_of(scores.source).mean, true,
                        "the source");
  gate.inconclusive = at_chance("the source's", scores.source, scores.chance);
  if (!gate.inconclusive.empty() || !gate.admits(gate.score)) return gate;
  gate.inconclusive = at_chance("the model's", scores.model, scores.chance);
  const double low = paired_difference(scores.model, scores.source).low;
  if (gate.inconclusive.empty() && !gate.admits(gate.reference + low)) {
    gate.inconclusive = fmt::format(
        "on {} questions the 95% interval reaches a loss of {:.2f}, so it is too wide for --max-loss {:g}; raise "
        "--samples or --max-loss",
        scores.model.size(), -low, max_loss);
  }
  return gate;
}

Gate row_gate(const ReferenceRow& row, double threshold, const std::string& origin, const QuestionScores& scores) {
  Gate gate{"references",         scores.metric,      accuracy_of(scores.model).mean, row.accuracy, threshold,
            row.higher_is_better, "the row " + origin};
  if (!gate.admits(gate.score)) return gate;
  gate.inconclusive = at_chance(row, scores);
  if (gate.inconclusive.empty() && row.higher_is_better && threshold <= scores.chance) {
    gate.inconclusive = fmt::format(
        "a threshold of {:.1f} is no better than chance, which gives {:g} by guessing; raise --samples, or use "
        "--against",
        threshold, scores.chance);
  }
  return gate;
}

// A row has no answers to pair with the model's, so the interval is that of the model's own accuracy.
Gate row_loss_gate(double max_loss, const ReferenceRow& row, const QuestionScores& scores) {
  Gate gate = loss_gate(max_loss, scores.metric, accuracy_of(scores.model).mean, row.accuracy, row.higher_is_better,
                        "the same row");
  if (!gate.admits(gate.score)) return gate;
  gate.inconclusive = at_chance(row, scores);
  const std::vector<double> misses = mapped(scores.model, [](double score) { return 1 - score; });
  const double worst = row.higher_is_better ? wilson_lower_bound(scores.model) : 100 - wilson_lower_bound(misses);
  if (gate.inconclusive.empty() && !gate.admits(worst)) {
    gate.inconclusive = fmt::format(
        "on {} questions the score's 95% interval reaches {:.2f}, so it is too wide for --max-loss {:g}; raise "
        "--samples, or use --against, whose interval is narrower",
        scores.model.size(), worst, max_loss);
  }
  return gate;
}

}  // namespace tare
