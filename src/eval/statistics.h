// Confidence intervals and tests for a task's accuracy. Each question has a score from 0 to 1, and an accuracy is
// their mean in percent.
#pragma once

#include <cstdint>
#include <span>

#include "eval/metrics.h"
#include "eval/references.h"

namespace tare {

struct HypothesisTest {
  double threshold;
  double theta;  // The test detects a loss of this many points with probability 1 - beta.
};

// This is the one-sided, two-sample z-test of TensorRT-LLM's accuracy suite.
HypothesisTest hypothesis_test(const ReferenceRow& row, int64_t samples);

Estimate accuracy_of(std::span<const double> scores);

// An exact binomial test: true if guessing, whose accuracy is `chance`, would do as well less than 2.5% of the time.
bool beats_chance(std::span<const double> scores, double chance);

// Gives the lower end of the accuracy's 95% score interval (Wilson, 1927).
double wilson_lower_bound(std::span<const double> scores);

struct PairedDifference {
  int64_t lost = 0;  // The model did worse than its source on this many questions.
  int64_t gained = 0;
  double difference = 0;  // This is the model's accuracy minus the source's, and `low` to `high` its 95% interval.
  double low = 0;
  double high = 0;
};

PairedDifference paired_difference(std::span<const double> model, std::span<const double> source);

}  // namespace tare
