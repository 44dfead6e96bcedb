// Scores are from 0 to 100, and a question's mark from 0 to 1.
#pragma once

#include <cstdint>
#include <span>

#include "eval/metrics.h"
#include "eval/references.h"

namespace tare {

struct HypothesisTest {
  double threshold;
  double theta;  // The loss that it catches with probability 1 - beta.
};

// TensorRT-LLM's one-sided, two-sample z-test.
HypothesisTest hypothesis_test(const ReferenceRow& row, int64_t samples);

Estimate score_of(std::span<const double> marks);

// Whether guessing, which scores `chance`, does as well as these marks less than once in 40 runs. That is the lower end
// of an exact 95% interval.
bool beats_chance(std::span<const double> marks, double chance);

// The lower end of the score's 95% interval, Wilson's.
double least_score(std::span<const double> marks);

struct PairedDifference {
  int64_t lost = 0;  // Questions on which the model did worse than its source.
  int64_t gained = 0;
  double difference = 0;  // The model's score less the source's.
  double low = 0;         // Its 95% interval.
  double high = 0;
};

PairedDifference compare_marks(std::span<const double> model, std::span<const double> source);

}  // namespace tare
