// Derives from the options of `eval` what a task's run needs: its reference row, its prompts and its gates.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/gates/gate.h"
#include "eval/gates/reference_check.h"
#include "eval/tasks/prompts.h"
#include "pipeline/evaluate/runnable_model.h"

namespace tare {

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
