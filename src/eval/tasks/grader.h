// Decides where a model's answer ends, and scores it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/lists.h"
#include "eval/tasks/prompts.h"

namespace tare {

struct GradedAnswer {
  std::string text;
  double score;          // It is 0 or 1 for MMLU. For GSM8K it is the mean of the two filters below.
  NumberMarks number{};  // These are lm-eval's strict-match and flexible-extract.
};

// One model's answers to all of a task's prompts, in their order.
struct TaskResults {
  std::vector<GradedAnswer> answers;
  int64_t resumed = 0;  // This many answers come from an interrupted run's journal.
  int64_t drafted = 0;  // These two count the tokens of speculative decoding.
  int64_t accepted = 0;

  std::vector<double> scores() const { return mapped(answers, &GradedAnswer::score); }
};

class Grader {
 public:
  Grader(const TaskPrompts& prompts, std::vector<int32_t> eos_tokens);

  // Both take the tokens that were generated so far, at least one.
  bool is_complete(std::span<const int32_t> tokens) const;
  GradedAnswer grade(size_t prompt, std::span<const int32_t> tokens) const;

 private:
  bool is_eos(int32_t token) const { return contains(eos_tokens_, token); }

  const TaskPrompts& prompts_;
  Detokenizer detokenizer_;
  std::vector<int32_t> eos_tokens_;
};

}  // namespace tare
