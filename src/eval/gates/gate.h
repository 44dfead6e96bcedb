// The pass-or-fail checks of `eval`. A gate fails if the score is on the wrong side of its threshold, and also if the
// data is too weak to show that it is not.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/metrics.h"
#include "eval/references.h"

namespace tare {

struct Gate {
  std::string_view kind;    // The report has "max_loss" or "references".
  std::string_view metric;  // Messages name the score by this, as in "KL" or "MMLU".
  double score;
  double reference;
  double threshold;
  bool higher_is_better;
  std::string origin;        // This says whose score `reference` is. It is empty for KL, whose reference is 0.
  std::string inconclusive;  // If the data is too weak, this gives the reason and the remedy.

  // The margin is positive on the passing side of the threshold.
  double margin(double value) const { return higher_is_better ? value - threshold : threshold - value; }
  // A loss that equals its limit is within it, however the two were rounded.
  bool admits(double value) const { return margin(value) >= -1e-12; }
  bool passes() const { return admits(score) && inconclusive.empty(); }
};

// Applies --max-loss to KL or perplexity. The metrics must compare two models.
Gate text_gate(double max_loss, bool is_kl, const Metrics& metrics);

struct QuestionScores {
  std::vector<double> model;
  std::vector<double> source;  // This is empty without --against.
  double chance;               // Guessing has this accuracy.
  std::string_view metric;
};

// Applies --max-loss to a task's accuracy, measured from the source's.
Gate source_gate(double max_loss, const QuestionScores& scores);
// Applies the threshold of a reference row's hypothesis test. `origin` names the row.
Gate row_gate(const ReferenceRow& row, double threshold, const std::string& origin, const QuestionScores& scores);
// Applies --max-loss, measured from a reference row.
Gate row_loss_gate(double max_loss, const ReferenceRow& row, const QuestionScores& scores);

}  // namespace tare
