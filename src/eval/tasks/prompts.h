// Turns questions into the tokens that a model is given.
#pragma once

#include <string>
#include <vector>

#include "eval/schedule.h"
#include "eval/tasks/task.h"
#include "text/tokenizer.h"

namespace tare {

// Puts the tokenizer's BOS first, if it has one, and checks the tokens against the model's vocabulary. A prompt of more
// than `max_tokens` is truncated from the left, after the BOS, and the result is then true.
bool fit_prompt(std::vector<int32_t>& tokens, const Tokenizer& tokenizer, int64_t max_tokens, int64_t vocabulary);

// A model and its source are given the same prompts.
struct TaskPrompts {
  const Task& task;
  QuestionSample sample;
  Tokenizer tokenizer;
  int64_t length;  // A prompt and its output have at most this many tokens.
  std::vector<Prompt> prompts;
  std::vector<int32_t> choices;  // For multiple choice, these are the tokens of A to D.
  int64_t truncated = 0;

  std::string fingerprint() const;
};

TaskPrompts tokenize_questions(const Task& task, QuestionSample sample, const Tokenizer& tokenizer, int64_t length,
                               int64_t vocabulary);

}  // namespace tare
