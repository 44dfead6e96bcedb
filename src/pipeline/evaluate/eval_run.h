// Prepares a task of `eval`, and runs a model on it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/gates/gate.h"
#include "eval/gates/reference_check.h"
#include "eval/tasks/grader.h"
#include "eval/tasks/journal.h"
#include "pipeline/evaluate/runnable_model.h"
#include "pipeline/evaluate/text_generator.h"

namespace tare {

// Runs one model on all of a task's prompts. Ranks share the prompts, and an interrupted run resumes from its journal.
class EvalRun {
 public:
  // The constructor checks the memory and the draft head. No weights are loaded until run().
  EvalRun(const TaskPrompts& prompts, const RunnableModel& model, const EvaluateOptions& options,
          const Resources& resources);

  // Every rank gets all the results. `whose` goes into the progress title. It can be called only once.
  TaskResults run(std::string_view whose, std::vector<std::string>& warnings);
  // Call this once the results are stored.
  void remove_journal() { journal_->remove(); }

 private:
  std::string fingerprint() const;
  std::map<size_t, Completion> complete_own_share(const std::string& title);

  const TaskPrompts& prompts_;
  const RunnableModel& model_;
  const EvaluateOptions& options_;
  DType compute_;
  Schedule schedule_;
  std::optional<TextGenerator> generator_;
  Grader grader_;
  std::optional<Journal> journal_;
};

// MMLU is downloaded from here if --data is not given.
inline constexpr const char* kMmluRepository = "datasets/cais/mmlu";

// Gives nothing without --references.
std::optional<ReferenceCheck> find_reference(const EvaluateOptions& options, const Task& task,
                                             const RunnableModel& model, std::vector<std::string>& warnings);

TaskPrompts load_prompts(const EvaluateOptions& options, const Task& task, const ModelPair& models,
                         const std::optional<ReferenceCheck>& reference, std::vector<std::string>& warnings);

// `samples` is the sample size of the hypothesis test.
std::vector<Gate> task_gates(std::optional<double> max_loss, const std::optional<ReferenceCheck>& reference,
                             int64_t samples, const QuestionScores& scores);

}  // namespace tare
