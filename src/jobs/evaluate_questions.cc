// MMLU and GSM8K, from their options to their verdict.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <chrono>

#include "base/ranks.h"
#include "base/strings.h"
#include "eval/statistics.h"
#include "jobs/evaluation.h"
#include "jobs/exam_gates.h"
#include "jobs/exam_report.h"
#include "jobs/gate.h"
#include "jobs/runner.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "report/summary.h"
#include "tare/version.h"

namespace tare {
namespace {

constexpr const char* kMmluRepository = "datasets/cais/mmlu";
constexpr int64_t kMaxShots = 32;

void check_options(const EvaluateOptions& options, const Task& task) {
  if (options.samples != kAllSamples) require_within("--samples", options.samples, 1, INT32_MAX);
  require_within("--length", options.length, task.max_output + 2, 1 << 20);
  require_within("--shots", options.shots.value_or(0), 0, kMaxShots);
  require_within("--batch-size", options.batch_size, 1, 1024);
  if (task.chooses_letter() && sampling_of(options.decoding, 0).temperature > 0) {
    throw Error({.place = "--protocol lm-eval",
                 .cause = "it takes the likeliest letter, and draws nothing",
                 .remedy = "leave out --temperature and --top-p"});
  }
  if (options.data.empty() && !task.is_mmlu()) {
    throw Error(
        {.place = "--data",
         .cause = "gsm8k needs it",
         .remedy = "give the folder with test.jsonl and train.jsonl, from github.com/openai/grade-school-math"});
  }
  if (!options.data.empty() && !path_exists(options.data)) {
    throw Error({.file = options.data, .cause = "there is no such folder or archive", .remedy = "check the path"});
  }
  if (!options.answers.empty()) check_answers_file(options.answers);
  ReferenceCheck::check_options(options);
}

Path locate_data(const EvaluateOptions& options) {
  if (!options.data.empty()) return options.data;
  try {
    return fetch_data_file(kMmluRepository, "data.tar", options.common.progress);
  } catch (const Error& error) {
    Problem problem = error.problem();
    problem.remedy = "give MMLU's data.tar or its folder with --data; or " + problem.remedy;
    throw Error(problem);
  }
}

struct Sample {
  QuestionSet set;
  int64_t samples;  // As a row's num_samples, it gives these questions again.

  // What the hypothesis test counts. Subjects' equal shares can add up to a few more.
  int64_t nominal() const { return std::min(samples, asked); }
  int64_t asked = std::ssize(set.questions);
};

Sample read_sample(const EvaluateOptions& options, const Task& task, int64_t row_samples) {
  int64_t samples = options.samples != 0 ? options.samples : row_samples;
  if (samples == 0) samples = task.samples;
  QuestionRequest request{locate_data(options), samples == kAllSamples ? INT32_MAX : samples,
                          options.shots.value_or(task.shots), task.chooses_letter()};
  QuestionSet set = task.syllabus.read(request);
  if (options.samples == 0 && row_samples == set.available) {
    request.samples = INT32_MAX;
    set = task.syllabus.read(request);
  }
  if (request.samples >= set.available && std::ssize(set.questions) == set.available) request.samples = set.available;
  return {std::move(set), request.samples};
}

std::vector<std::string> unusual_protocol(const EvaluateOptions& options, const Task& task) {
  std::vector<std::string> extras;
  if (task.chooses_letter()) extras.push_back(fmt::format("protocol={}", task.protocol));
  if (options.shots && *options.shots != task.shots) extras.push_back(fmt::format("shots={}", *options.shots));
  return extras;
}

JsonObject provenance(const EvaluateOptions& options, const TokenizedQuestions& paper, DType compute) {
  const auto shown = [](const std::string& name) {
    return path_exists(name) ? real_path(name).filename().native() : name;
  };
  return {{"report_version", kReportVersion},
          {"tool", fmt::format("tare {}", version())},
          {"date", fmt::format("{:%F}", std::chrono::system_clock::now())},
          {"task", paper.task.name},
          {"checkpoint", printable(shown(options.model))},
          {"data", options.data.empty() ? kMmluRepository : printable(shown(options.data))},
          {"questions", paper.prompts.size()},
          {"truncated", paper.truncated},
          {"compute", lower_case(dtype_name(compute))},
          {"seed", options.common.seed}};
}

std::string describe(const TokenizedQuestions& paper, const EvaluateOptions& options, int64_t length, Json& json) {
  const int64_t shots = options.shots.value_or(paper.task.shots);
  const std::string data = options.data.empty() ? kMmluRepository : options.data;
  json["samples"] = paper.prompts.size();
  json["protocol"] = paper.task.protocol;
  json["shots"] = shots;
  json["length"] = length;
  json["truncated"] = paper.truncated;
  json["data"] = data;
  std::string summary =
      summary_line("questions", fmt::format("{} of the {} in {}, with {} shots, by {}'s protocol", paper.prompts.size(),
                                            paper.set.available, data, shots, paper.task.protocol));
  if (paper.truncated == 0) return summary;
  return summary +
         summary_line("truncated", fmt::format("{} prompts lost their start, to fit {} tokens with their output",
                                               paper.truncated, length));
}

void warn_of_weak_gate(const TokenizedQuestions& paper, const std::optional<ReferenceRow>& row, int64_t samples,
                       std::vector<std::string>& warnings) {
  const Task& task = paper.task;
  if (100 * paper.truncated > std::ssize(paper.prompts)) {
    warnings.push_back(fmt::format("{} of the {} prompts lost their start, which no field of a row tells",
                                   paper.truncated, paper.prompts.size()));
  }
  if (!row) return;
  const int64_t published = task.syllabus.questions;
  if (row->task.empty() && paper.set.available != published) {
    warnings.push_back(fmt::format("the data has {} questions, but a published row is for a sample of {}",
                                   paper.set.available, published));
  }
  const int64_t usual =
      row->samples > 0 ? row->samples : std::min(task.samples > 0 ? task.samples : published, paper.set.available);
  const HypothesisTest test = hypothesis_test(*row, samples);
  if (2 * samples < usual) {
    warnings.push_back(
        fmt::format("{} questions, for the row's {}, can hide a loss of {:.1f} points", samples, usual, test.theta));
  }
}

std::vector<Gate> gates_of(const EvaluateOptions& options, const std::optional<ReferenceCheck>& check, int64_t samples,
                           const ExamMarks& marks, Json& json) {
  std::vector<Gate> gates;
  if (options.max_loss && !marks.source.empty()) gates.push_back(source_gate(*options.max_loss, marks));
  if (!check) return gates;
  json["reference_row"] = check->to_json();
  if (const std::optional<ReferenceRow>& row = check->row()) {
    const HypothesisTest test = hypothesis_test(*row, samples);
    json["theta"] = test.theta;
    gates.push_back(row_gate(*row, test.threshold, check->origin(), marks));
    if (options.max_loss && marks.source.empty()) gates.push_back(row_loss_gate(*options.max_loss, *row, marks));
  }
  return gates;
}

}  // namespace

Report evaluate_questions(const EvaluateOptions& options, const Task& task, const Resources& resources) {
  check_options(options, task);
  std::vector<std::string> warnings;
  const Contestants both = open_contestants(options, warnings);
  std::optional<ReferenceCheck> check;
  if (!options.references.empty()) check.emplace(options, both.model, unusual_protocol(options, task), warnings);
  const std::optional<ReferenceRow> row = check ? check->row() : std::nullopt;
  if (options.max_loss && !both.source && !row) {
    throw Error({.place = "--max-loss",
                 .cause = "the table has no row yet to measure a loss from",
                 .remedy = "name the source with --against"});
  }
  Sample sample = read_sample(options, task, row ? row->samples : 0);
  warnings.insert(warnings.end(), sample.set.warnings.begin(), sample.set.warnings.end());
  const int64_t length =
      std::min(both.shorter().context, options.length > 0 ? options.length : task.max_input + task.max_output);
  if (options.length > length) {
    warnings.push_back(
        fmt::format("--length {} is more than the model's context, so {} is used", options.length, length));
  }
  if (options.samples > sample.set.available) {
    warnings.push_back(
        fmt::format("the data has only {} of the {} questions asked for", sample.set.available, options.samples));
  }
  const TokenizedQuestions paper =
      make_paper(task, std::move(sample.set), Tokenizer::load(both.tokenizer_folder()), length, both.model.checkpoint);
  world().require_alike("questions", paper.fingerprint());

  if (check) warn_of_weak_gate(paper, row, sample.nominal(), warnings);

  Exam exam(paper, both.model, options.decoding, options, resources);
  const auto source =
      both.source ? std::make_unique<Exam>(paper, *both.source, source_decoding(options.decoding), options, resources)
                  : nullptr;
  resources.announce(warnings);
  exam.take(fmt::format("{}: the model", task.name), warnings);
  if (source) source->take(fmt::format("{}: the source", task.name), warnings);

  Json json = JsonObject{
      {"report_version", kReportVersion}, {"task", task.name}, {"compute", lower_case(dtype_name(resources.compute))}};
  Report report{.summary = title_line(options)};
  report.summary += report_scores(paper, exam, source.get(), json);
  report.summary += describe(paper, options, length, json);
  report.summary += report_speculation(options.decoding, exam.drafted(), exam.accepted(), json);
  const int64_t resumed = exam.resumed() + (source ? source->resumed() : 0);
  json["resumed"] = resumed;
  if (resumed > 0)
    report.summary += summary_line("resumed", fmt::format("{} answers are from an earlier run", resumed));
  const double score = score_of(exam.marks()).mean;
  const ExamMarks marks{exam.marks(), source ? source->marks() : std::vector<double>(), task.syllabus.chance_score};
  apply_gates(gates_of(options, check, sample.nominal(), marks, json), score, json, report);
  if (row && !row->threshold) {
    report.summary +=
        summary_line("", fmt::format("that row's test catches a loss of {:.1f} points {:.0f}% of the time",
                                     hypothesis_test(*row, sample.nominal()).theta, 100 * (1 - row->beta)));
  }

  if (!options.answers.empty() && world().leads()) {
    check_answers_file(options.answers);  // Hours may have passed. The journal keeps the answers.
    replace_file(real_path(options.answers), list_answers(paper, exam, source.get()));
  }
  if (check && options.record && world().leads()) {
    check->record(score, sample.samples, provenance(options, paper, resources.compute));
    report.summary += summary_line("recorded", fmt::format("{} in {}", check->origin(), options.references));
  }
  world().wait();
  exam.forget();
  if (source) source->forget();
  json["warnings"] = warnings;
  report.json = dump_json(json, 2);
  report.warnings = warnings;
  add_engine(both.model, report);
  return report;
}

}  // namespace tare
