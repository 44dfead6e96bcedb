// What the tasks of `eval` share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "jobs/exam.h"
#include "pipeline/options/resources.h"

namespace tare {

struct Contestants {
  RunnableModel model;
  std::optional<RunnableModel> source;

  const Path& tokenizer_folder() const;
  // The one with the shorter context.
  const Model& shorter() const;
};

// The source is run in the same way, but with its own cache and without speculation.
DecodingOptions source_decoding(DecodingOptions options);
Contestants open_contestants(const EvaluateOptions& options, std::vector<std::string>& warnings);

// Says in a report how the model was computed, if that was as an engine would.
void add_engine(const RunnableModel& model, Report& report);

std::string title_line(const EvaluateOptions& options);
// "12.30 +/- 0.45"
std::string with_error(const Estimate& estimate, int decimals);

Report evaluate_text(const EvaluateOptions& options, const Resources& resources);
Report evaluate_questions(const EvaluateOptions& options, const Task& task, const Resources& resources);

}  // namespace tare
