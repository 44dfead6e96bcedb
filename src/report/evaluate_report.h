// The JSON and the summaries of `eval` and `generate`, and the file of --answers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/gates/gate.h"
#include "eval/gates/reference_check.h"
#include "eval/generator.h"
#include "eval/tasks/grader.h"
#include "pipeline/evaluate/runnable_model.h"
#include "pipeline/options/resources.h"
#include "report/report_parts.h"
#include "text/chat/chat_template.h"
#include "text/windows.h"

namespace tare {

// Keys and lines appear in the order of the calls. A `source` is empty without --against.
class EvaluationReport : public ReportParts {
 public:
  EvaluationReport(const EvaluateOptions& options, const Resources& resources);

  void add_text_metrics(const Windows& windows, const Metrics& metrics);
  void add_task_results(const TaskPrompts& prompts, const TaskResults& model, const std::optional<TaskResults>& source);
  // `samples` is the sample size of the row's hypothesis test.
  void add_reference(const ReferenceCheck& reference, int64_t samples);
  // The top-level `reference` and `threshold` are those of the gate with the smallest margin.
  void add_gates(const std::vector<Gate>& gates);
  void add_line(std::string_view label, std::string_view text);
  void add_warnings() { add("warnings", warnings); }
  Report finish(const RunnableModel& model, const std::string& command);

  // Says where a row of --record came from.
  JsonObject provenance(const TaskPrompts& prompts) const;

 private:
  void add_subjects(const std::vector<Question>& questions, std::span<const double> model,
                    std::span<const double> source);
  void add_kl_by_position(const std::vector<PositionKl>& ranges);
  void add_number_filters(const std::vector<GradedAnswer>& answers);

  const EvaluateOptions& options_;
  const Resources& resources_;
};

// Gives a line of JSON for each question.
std::string answers_file(const TaskPrompts& prompts, const TaskResults& model,
                         const std::optional<TaskResults>& source);

struct GeneratedText {
  std::string text;
  Completion completion;
  int64_t prompt_tokens = 0;
  bool reached_eos = false;
  double tokens_per_second = 0;
  std::vector<Turn> chat;  // In a chat, the other members are for its last turn.
};

Report generation_report(const GeneratedText& generated, const DecodingOptions& decoding, const Resources& resources,
                         const std::vector<std::string>& warnings);

}  // namespace tare
