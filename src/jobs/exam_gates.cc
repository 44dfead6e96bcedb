#include "jobs/exam_gates.h"

#include <fmt/format.h>

#include "eval/statistics.h"

namespace tare {
namespace {

// Empty if the marks are above chance.
std::string at_chance(std::string_view whose, const std::vector<double>& marks, double chance) {
  if (beats_chance(marks, chance)) return "";
  return fmt::format(
      "{} score of {:.1f} on {} questions is no better than chance, which gives {:g} by guessing, so a broken model "
      "would do as well; raise --samples, or use --task kl",
      whose, score_of(marks).mean, marks.size(), chance);
}

// A row where lower is better holds no accuracy.
std::string at_chance(const ReferenceRow& row, const ExamMarks& marks) {
  if (!row.higher_is_better) return "";
  if (row.accuracy > marks.chance) return at_chance("the model's", marks.model, marks.chance);
  return fmt::format(
      "the row's accuracy of {:g} is no better than chance, which gives {:g} by guessing; use --against, or --task kl",
      row.accuracy, marks.chance);
}

}  // namespace

Gate source_gate(double max_loss, const ExamMarks& marks) {
  Gate gate = loss_gate(max_loss, score_of(marks.source).mean, true, "the source has");
  gate.doubt = at_chance("the source's", marks.source, marks.chance);
  if (!gate.doubt.empty() || !gate.admits(score_of(marks.model).mean)) return gate;
  gate.doubt = at_chance("the model's", marks.model, marks.chance);
  const double low = compare_marks(marks.model, marks.source).low;
  if (gate.doubt.empty() && !gate.admits(gate.reference + low)) {
    gate.doubt = fmt::format(
        "on {} questions the 95% interval reaches a loss of {:.2f}, so it is too wide for --max-loss {:g}; raise "
        "--samples or --max-loss",
        marks.model.size(), -low, max_loss);
  }
  return gate;
}

Gate row_gate(const ReferenceRow& row, double threshold, const std::string& origin, const ExamMarks& marks) {
  Gate gate{"references", row.accuracy, threshold, row.higher_is_better, origin + " has"};
  if (!gate.admits(score_of(marks.model).mean)) return gate;
  gate.doubt = at_chance(row, marks);
  if (gate.doubt.empty() && row.higher_is_better && threshold <= marks.chance) {
    gate.doubt = fmt::format(
        "a threshold of {:.1f} is no better than chance, which gives {:g} by guessing; raise --samples, or use "
        "--against",
        threshold, marks.chance);
  }
  return gate;
}

// A row keeps no answers to pair the model's with, so the interval is that of the model's own score.
Gate row_loss_gate(double max_loss, const ReferenceRow& row, const ExamMarks& marks) {
  Gate gate = loss_gate(max_loss, row.accuracy, row.higher_is_better, "that row has");
  if (!gate.admits(score_of(marks.model).mean)) return gate;
  gate.doubt = at_chance(row, marks);
  std::vector<double> misses = marks.model;
  for (double& mark : misses) mark = 1 - mark;
  const double worst = row.higher_is_better ? least_score(marks.model) : 100 - least_score(misses);
  if (gate.doubt.empty() && !gate.admits(worst)) {
    gate.doubt = fmt::format(
        "on {} questions the score's 95% interval reaches {:.2f}, so it is too wide for --max-loss {:g}; raise "
        "--samples, or use --against, whose interval is narrower",
        marks.model.size(), worst, max_loss);
  }
  return gate;
}

}  // namespace tare
