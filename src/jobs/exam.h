// A model answers the questions of MMLU or GSM8K.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "jobs/journal.h"
#include "jobs/runner.h"
#include "jobs/running.h"
#include "pipeline/options/resources.h"
#include "text/questions.h"

namespace tare {

// A published set of questions.
struct Syllabus {
  std::string_view title;
  QuestionSet (*read)(const QuestionRequest&);
  int64_t questions;
  double chance_score;
};

struct Task {
  std::string_view name;
  const Syllabus& syllabus;
  std::string_view protocol;
  int64_t samples;  // By default.
  int64_t shots;
  int64_t max_input;
  int64_t max_output;

  bool is_mmlu() const { return name == "mmlu"; }
  // The likeliest of the four letters is the answer.
  bool chooses_letter() const { return protocol == "lm-eval"; }
};

// Null for a task that asks no questions.
const Task* find_task(const EvaluateOptions& options);

// The questions as tokens, for a model and its source alike.
struct TokenizedQuestions {
  const Task& task;
  QuestionSet set;
  Tokenizer tokenizer;
  std::vector<Prompt> prompts;
  std::vector<int32_t> letters;  // If one is chosen.
  int64_t truncated = 0;

  std::string fingerprint() const;
};

// `length` is the most tokens of a prompt with its output.
TokenizedQuestions make_paper(const Task& task, QuestionSet set, const Tokenizer& tokenizer, int64_t length,
                              const Checkpoint& checkpoint);

struct Reply {
  std::string text;
  double mark;
  NumberMarks number{};  // For GSM8K.
};

// One model's run. It is checked when it is made, and loads no weights until it is taken.
class Exam {
 public:
  Exam(const TokenizedQuestions& paper, const RunnableModel& model, const DecodingOptions& decoding,
       const EvaluateOptions& options, const Resources& resources);

  void take(const std::string& title, std::vector<std::string>& warnings);
  // Once the results are safe.
  void forget() { journal_->remove(); }

  const std::vector<Reply>& answers() const { return answers_; }
  std::vector<double> marks() const;
  int64_t resumed() const { return resumed_; }
  int64_t drafted() const { return drafted_; }
  int64_t accepted() const { return accepted_; }

 private:
  std::string fingerprint() const;
  bool is_end(int32_t token) const;
  void note(size_t prompt, const Completion& completion);

  const TokenizedQuestions& paper_;
  const RunnableModel& model_;
  DecodingOptions decoding_;
  const EvaluateOptions& options_;
  DType compute_;
  Schedule schedule_;
  std::unique_ptr<Runner> runner_;
  Detokenizer detokenizer_;
  std::vector<int32_t> ends_;
  std::unique_ptr<Journal> journal_;
  std::vector<Reply> answers_;
  int64_t resumed_ = 0;
  int64_t drafted_ = 0;
  int64_t accepted_ = 0;
};

}  // namespace tare
