#include "report/evaluate_report.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "eval/statistics.h"
#include "pipeline/evaluate/eval_run.h"
#include "pipeline/options/text_options.h"
#include "report/summary.h"
#include "tare/version.h"

namespace tare {
namespace {

// "12.30 +/- 0.45"
std::string with_error(const Estimate& estimate, int decimals) {
  const std::string mean = fmt::format("{:.{}f}", estimate.mean, decimals);
  return std::isnan(estimate.standard_error) ? mean
                                             : fmt::format("{} +/- {:.{}f}", mean, estimate.standard_error, decimals);
}

std::vector<Range> subject_ranges(const std::vector<Question>& questions) {
  std::vector<Range> ranges;
  for (int64_t index = 0; index < std::ssize(questions); ++index) {
    if (index == 0 || questions[index].subject != questions[index - 1].subject) ranges.push_back({index, 0});
    ++ranges.back().count;
  }
  return ranges;
}

PairedDifference add_paired_difference(std::span<const double> scores, std::span<const double> source, Json& json) {
  const PairedDifference paired = paired_difference(scores, source);
  json["source_score"] = accuracy_of(source).mean;
  json["difference"] = paired.difference;
  json["interval"] = std::vector{paired.low, paired.high};
  json["lost"] = paired.lost;
  json["gained"] = paired.gained;
  return paired;
}

// "KL 0.04, limit 1", or "MMLU 62.1, minimum 61.3 (the source has 62.3)"
std::string gate_figures(const Gate& gate) {
  return fmt::format("{} {:.5g}, {} {:.5g}{}", gate.metric, gate.score, gate.higher_is_better ? "minimum" : "limit",
                     gate.threshold,
                     gate.origin.empty() ? "" : fmt::format(" ({} has {:.5g})", gate.origin, gate.reference));
}

// Adds the keys to the JSON and gives the summary's line, if there was speculative decoding.
std::string add_speculation(const DecodingOptions& options, int64_t drafted, int64_t accepted, Json& json) {
  if (options.speculate.empty()) return "";
  const double rate = drafted > 0 ? static_cast<double>(accepted) / static_cast<double>(drafted) : 0;
  json["speculation"] =
      JsonObject{{"kind", lower_case(options.speculate)}, {"drafted", drafted}, {"accepted", accepted}};
  json["acceptance_rate"] = rate;
  return summary_line("speculation", fmt::format("{}: {} of {} drafts accepted ({:.1f}%)",
                                                 lower_case(options.speculate), accepted, drafted, 100 * rate));
}

std::string compute_name(const Resources& resources) { return lower_case(dtype_name(resources.compute)); }

}  // namespace

EvaluationReport::EvaluationReport(const EvaluateOptions& options, const Resources& resources)
    : options_(options), resources_(resources) {
  add("report_version", kReportVersion);
  add("task", lower_case(options.task));
  summary_ =
      printable(options.model) + (options.against.empty() ? "" : " against " + printable(options.against)) + "\n";
}

void EvaluationReport::add_line(std::string_view label, std::string_view text) {
  summary_ += summary_line(label, text);
}

void EvaluationReport::add_text_metrics(const Windows& windows, const Metrics& metrics) {
  const std::optional<Comparison>& comparison = metrics.comparison;
  const Estimate& score = lower_case(options_.task) == "kl" && comparison ? comparison->kl : metrics.perplexity;
  json_.update(JsonObject{{"score", score.mean},
                          {"stderr", score.standard_error},
                          {"samples", windows.windows.size()},
                          {"length", longest_window(windows)},
                          {"tokens", windows.tokens()},
                          {"scored_tokens", metrics.positions},
                          {"data", windows.source},
                          {"skipped_records", windows.skipped_records},
                          {"compute", compute_name(resources_)},
                          {"perplexity", metrics.perplexity.mean}});
  std::string perplexity = with_error(metrics.perplexity, 3);
  if (comparison) {
    add("source_perplexity", comparison->source_perplexity.mean);
    add_line("KL", with_error(comparison->kl, 5) + " nats per token");
    add_kl_by_position(metrics.kl_by_position);
    add("top1_agreement", comparison->top1_agreement, "same top-1",
        fmt::format("{:.1f}% of tokens", 100 * comparison->top1_agreement));
    perplexity += fmt::format(" (source {:.3f})", comparison->source_perplexity.mean);
  }
  add_line("perplexity", perplexity);
  add_line("text", describe(windows) + ", with no overlap");
  if (!windows.scored.empty())
    add_line("", fmt::format("in chats only the assistant's tokens count, which leaves {}", metrics.positions));
  summary_ += add_device(resources_.device, json_);
}

void EvaluationReport::add_kl_by_position(const std::vector<PositionKl>& ranges) {
  constexpr int64_t kLongContext = 1024;
  const bool is_long = ranges.size() > 1 && ranges.back().positions.first >= kLongContext;
  JsonArray rows;
  for (const auto& [positions, scored, kl] : ranges) {
    rows.emplace_back(JsonObject{{"first", positions.first},
                                 {"last", positions.end() - 1},
                                 {"tokens", scored},
                                 {"kl", kl.mean},
                                 {"stderr", kl.standard_error}});
    if (is_long)
      add_line("", fmt::format("{} at positions {} to {}", with_error(kl, 5), positions.first, positions.end() - 1));
  }
  add("kl_by_position", std::move(rows));
}

void EvaluationReport::add_task_results(const TaskPrompts& prompts, const TaskResults& model,
                                        const std::optional<TaskResults>& source) {
  const Task& task = prompts.task;
  const std::vector<double> scores = model.scores();
  const std::vector<double> source_scores = source ? source->scores() : std::vector<double>();
  const Estimate accuracy = accuracy_of(scores);
  add("compute", compute_name(resources_));
  add("score", accuracy.mean, task.benchmark.title, with_error(accuracy, 2));
  add("stderr", accuracy.standard_error);
  if (!task.is_mmlu()) add_number_filters(model.answers);
  if (source) {
    const PairedDifference paired = add_paired_difference(scores, source_scores, json_);
    add_line("source", with_error(accuracy_of(source_scores), 2));
    add_line("difference", fmt::format("{:+.2f} (95% interval {:+.2f} to {:+.2f}): {} questions lost, {} gained",
                                       paired.difference, paired.low, paired.high, paired.lost, paired.gained));
  }
  if (task.is_mmlu()) add_subjects(prompts.sample.questions, scores, source_scores);
  const std::string data = options_.data.empty() ? kMmluRepository : options_.data;
  json_.update(JsonObject{{"samples", scores.size()},
                          {"protocol", task.protocol},
                          {"shots", prompts.sample.shots},
                          {"chat", options_.chat},
                          {"length", prompts.length},
                          {"truncated", prompts.truncated},
                          {"data", data}});
  add_line("questions",
           fmt::format("{} of the {} in {}, {}-shot, {} protocol{}", scores.size(), prompts.sample.available, data,
                       prompts.sample.shots, task.protocol, options_.chat ? ", as chats" : ""));
  summary_ += add_device(resources_.device, json_);
  if (prompts.truncated > 0) {
    add_line("truncated", fmt::format("{} prompts were cut from the left, to fit {} tokens with their output",
                                      prompts.truncated, prompts.length));
  }
  summary_ += add_speculation(options_.decoding, model.drafted, model.accepted, json_);
  const int64_t resumed = model.resumed + (source ? source->resumed : 0);
  add("resumed", resumed, "resumed", resumed > 0 ? fmt::format("{} answers are from an earlier run", resumed) : "");
}

void EvaluationReport::add_number_filters(const std::vector<GradedAnswer>& answers) {
  const auto accuracy = [&](bool NumberMarks::* filter) {
    const auto right =
        std::ranges::count_if(answers, [&](const GradedAnswer& answer) { return answer.number.*filter; });
    return 100 * static_cast<double>(right) / static_cast<double>(answers.size());
  };
  const double strict = accuracy(&NumberMarks::strict);
  const double flexible = accuracy(&NumberMarks::flexible);
  add("strict_score", strict);
  add("flexible_score", flexible, "",
      fmt::format("the mean of strict-match {:.2f} and flexible-extract {:.2f}", strict, flexible));
}

void EvaluationReport::add_subjects(const std::vector<Question>& questions, std::span<const double> model,
                                    std::span<const double> source) {
  JsonObject subjects;
  std::vector<std::pair<double, std::string>> losses;
  for (const Range range : subject_ranges(questions)) {
    const std::string& name = questions[range.first].subject;
    const auto own = model.subspan(range.first, range.count);
    Json subject = JsonObject{{"samples", range.count}, {"score", accuracy_of(own).mean}};
    if (!source.empty()) {
      const PairedDifference paired = add_paired_difference(own, source.subspan(range.first, range.count), subject);
      if (paired.difference < 0) {
        losses.emplace_back(paired.difference,
                            fmt::format("{:+.1f} in {} ({} lost, {} gained, of {})", paired.difference, name,
                                        paired.lost, paired.gained, range.count));
      }
    }
    subjects.emplace_back(name, std::move(subject));
  }
  add("subjects", std::move(subjects));
  std::ranges::sort(losses);
  for (size_t rank = 0; rank < std::min<size_t>(losses.size(), 3); ++rank)
    add_line(rank == 0 ? "worst losses" : "", losses[rank].second);
}

void EvaluationReport::add_reference(const ReferenceCheck& reference, int64_t samples) {
  add("reference_row", reference.to_json());
  const std::optional<ReferenceRow>& row = reference.row();
  if (!row) return;
  const double theta = hypothesis_test(*row, samples).theta;
  add("theta", theta);
  if (row->threshold) return;
  add_line("sensitivity", fmt::format("the reference row's test detects a loss of {:.1f} points {:.0f}% of the time",
                                      theta, 100 * (1 - row->beta)));
}

void EvaluationReport::add_gates(const std::vector<Gate>& gates) {
  if (gates.empty()) return;
  JsonArray listed;
  Json first_reason;
  for (const Gate& gate : gates) {
    const bool passed = gate.passes();
    passed_ &= passed;
    const std::string figures = gate_figures(gate);
    const Json reason = passed ? Json() : Json(gate.inconclusive.empty() ? figures : gate.inconclusive);
    if (first_reason.is_null()) first_reason = reason;
    listed.emplace_back(JsonObject{{"kind", gate.kind},
                                   {"reference", gate.reference},
                                   {"threshold", gate.threshold},
                                   {"passed", passed},
                                   {"reason", reason}});
    const char* failed = gate.inconclusive.empty() ? "FAILED: " : "FAILED for want of evidence: ";
    add_line("gate", (passed ? "passed: " : failed) + figures);
    if (!gate.inconclusive.empty()) add_line("", "inconclusive: " + gate.inconclusive);
  }
  const Gate& tightest = *std::ranges::min_element(gates, {}, [](const Gate& gate) { return gate.margin(gate.score); });
  json_.update(JsonObject{{"reference", tightest.reference},
                          {"threshold", tightest.threshold},
                          {"passed", passed_},
                          {"reason", first_reason},
                          {"gates", listed}});
}

Report EvaluationReport::finish(const RunnableModel& model, const std::string& command) {
  if (!model.engine.empty()) {
    add("computed_as", model.engine, "computed as",
        model.engine + (model.engine_changes.empty() ? ", which runs it as stored" : ", where"));
    add("engine_changes", model.engine_changes);
    for (const std::string& change : model.engine_changes) add_line("", change);
  }
  add("model", options_.model);
  add("against", options_.against.empty() ? Json() : Json(options_.against));
  add("command", command);
  return {dump_json(json_, 2), summary_, warnings, passed_};
}

JsonObject EvaluationReport::provenance(const TaskPrompts& prompts) const {
  const auto shown = [](const std::string& name) {
    return path_exists(name) ? real_path(name).filename().native() : name;
  };
  return {{"report_version", kReportVersion},
          {"tool", fmt::format("tare {}", version())},
          {"date", fmt::format("{:%F}", std::chrono::system_clock::now())},
          {"task", prompts.task.name},
          {"checkpoint", printable(shown(options_.model))},
          {"data", options_.data.empty() ? kMmluRepository : printable(shown(options_.data))},
          {"questions", prompts.prompts.size()},
          {"truncated", prompts.truncated},
          {"compute", compute_name(resources_)},
          {"seed", options_.common.seed}};
}

std::string answers_file(const TaskPrompts& prompts, const TaskResults& model,
                         const std::optional<TaskResults>& source) {
  std::string lines;
  for (size_t index = 0; index < prompts.prompts.size(); ++index) {
    const Question& question = prompts.sample.questions[index];
    Json line = JsonObject{{"report_version", kReportVersion},  {"subject", question.subject},
                           {"index", question.index},           {"key", question.key},
                           {"text", model.answers[index].text}, {"mark", model.answers[index].score}};
    if (source) {
      line["source_text"] = source->answers[index].text;
      line["source_mark"] = source->answers[index].score;
    }
    line["prompt"] = question.prompt;
    line["input_ids"] = prompts.prompts[index].tokens;
    lines += dump_json(line) + "\n";
  }
  return lines;
}

Report generation_report(const GeneratedText& generated, const DecodingOptions& decoding, const Resources& resources,
                         const std::vector<std::string>& warnings) {
  const Completion& completion = generated.completion;
  const size_t count = completion.tokens.size();
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"text", generated.text},
                         {"tokens", count},
                         {"token_ids", completion.tokens},
                         {"prompt_tokens", generated.prompt_tokens},
                         {"finish_reason", generated.reached_eos ? "stop" : "length"},
                         {"tokens_per_second", generated.tokens_per_second},
                         {"compute", compute_name(resources)}};
  std::string summary = summary_line("generated", fmt::format("{} token{}, {:.1f} per second", count,
                                                              count == 1 ? "" : "s", generated.tokens_per_second));
  for (const Turn& turn : generated.chat)
    json["messages"].push_back(JsonObject{{"role", turn.role}, {"content", turn.text}});
  summary += add_speculation(decoding, completion.drafted, completion.accepted, json);
  summary += add_device(resources.device, json);
  json["warnings"] = warnings;
  return {dump_json(json, 2), summary, warnings};
}

}  // namespace tare
