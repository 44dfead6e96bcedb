// The table of tasks that ask questions, and the sampling of their questions.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "text/questions.h"

namespace tare {

struct Benchmark {
  std::string_view title;
  QuestionSet (*read)(const QuestionRequest&);
  int64_t questions;       // The published test set has this many.
  double chance_accuracy;  // Guessing scores this, in percent.
};

// A task is a benchmark under one harness's protocol. `samples` and `shots` are defaults.
struct Task {
  std::string_view name;
  const Benchmark& benchmark;
  std::string_view protocol;
  int64_t samples;
  int64_t shots;
  int64_t max_input;  // Both limits are in tokens.
  int64_t max_output;

  bool is_mmlu() const { return name == "mmlu"; }
  // Under lm-eval's multiple_choice the answer is the likeliest of the four letters, and no text is generated.
  bool is_multiple_choice() const { return protocol == "lm-eval"; }
};

// Gives null for perplexity and kl, which ask no questions. An empty `protocol` selects the task's first.
const Task* find_task(const std::string& name, const std::string& protocol);

struct QuestionSample : QuestionSet {
  int64_t shots;
  int64_t num_samples;  // A reference row with this num_samples selects the same questions again.

  // The hypothesis test counts this many. Equal shares for all subjects can add up to a few more.
  int64_t nominal_size() const { return std::min(num_samples, std::ssize(questions)); }
};

// `samples` is the user's count and `row_samples` a reference row's. The first that is not 0 counts, or else the
// task's.
QuestionSample sample_questions(const Task& task, const Path& data, int64_t shots, int64_t samples,
                                int64_t row_samples);

}  // namespace tare
