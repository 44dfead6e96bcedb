#include "jobs/exam_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "eval/statistics.h"
#include "jobs/evaluation.h"
#include "pipeline/options/option_checks.h"
#include "report/summary.h"

namespace tare {
namespace {

std::vector<Range> subject_ranges(const std::vector<Question>& questions) {
  std::vector<Range> ranges;
  for (int64_t index = 0; index < std::ssize(questions); ++index) {
    if (index == 0 || questions[index].subject != questions[index - 1].subject) ranges.push_back({index, 0});
    ++ranges.back().count;
  }
  return ranges;
}

PairedDifference add_comparison(std::span<const double> marks, std::span<const double> source, Json& json) {
  const PairedDifference paired = compare_marks(marks, source);
  json["source_score"] = score_of(source).mean;
  json["difference"] = paired.difference;
  json["interval"] = std::vector{paired.low, paired.high};
  json["lost"] = paired.lost;
  json["gained"] = paired.gained;
  return paired;
}

std::string report_subjects(const TokenizedQuestions& paper, std::span<const double> marks,
                            std::span<const double> source, Json& json) {
  JsonObject subjects;
  std::vector<std::pair<double, std::string>> losses;
  for (const Range range : subject_ranges(paper.set.questions)) {
    const std::string& name = paper.set.questions[range.first].subject;
    const auto own = marks.subspan(range.first, range.count);
    Json subject = JsonObject{{"samples", range.count}, {"score", score_of(own).mean}};
    if (!source.empty()) {
      const PairedDifference paired = add_comparison(own, source.subspan(range.first, range.count), subject);
      if (paired.difference < 0) {
        losses.emplace_back(paired.difference,
                            fmt::format("{:+.1f} in {} ({} lost, {} gained, of {})", paired.difference, name,
                                        paired.lost, paired.gained, range.count));
      }
    }
    subjects.emplace_back(name, std::move(subject));
  }
  json["subjects"] = std::move(subjects);
  std::ranges::sort(losses);
  std::string lines;
  for (const auto& [loss, line] : losses | std::views::take(3))
    lines += summary_line(lines.empty() ? "worst losses" : "", line);
  return lines;
}

std::string report_extractions(const std::vector<Reply>& answers, Json& json) {
  const auto share = [&](bool NumberMarks::* way) {
    const auto right = std::ranges::count_if(answers, [&](const Reply& answer) { return answer.number.*way; });
    return 100 * static_cast<double>(right) / static_cast<double>(answers.size());
  };
  json["strict_score"] = share(&NumberMarks::strict);
  json["flexible_score"] = share(&NumberMarks::flexible);
  return summary_line("", fmt::format("the mean of {:.2f} strict and {:.2f} flexible", share(&NumberMarks::strict),
                                      share(&NumberMarks::flexible)));
}

}  // namespace

std::string report_scores(const TokenizedQuestions& paper, const Exam& exam, const Exam* source, Json& json) {
  const std::vector<double> marks = exam.marks();
  const std::vector<double> source_marks = source != nullptr ? source->marks() : std::vector<double>();
  const Estimate score = score_of(marks);
  json["score"] = score.mean;
  json["stderr"] = score.standard_error;
  std::string summary = summary_line(paper.task.syllabus.title, with_error(score, 2));
  if (!paper.task.is_mmlu()) summary += report_extractions(exam.answers(), json);
  if (source != nullptr) {
    const PairedDifference paired = add_comparison(marks, source_marks, json);
    summary += summary_line("source", with_error(score_of(source_marks), 2));
    summary += summary_line("difference",
                            fmt::format("{:+.2f} (95% interval {:+.2f} to {:+.2f}): {} questions lost, {} gained",
                                        paired.difference, paired.low, paired.high, paired.lost, paired.gained));
  }
  if (paper.task.is_mmlu()) summary += report_subjects(paper, marks, source_marks, json);
  return summary;
}

void check_answers_file(const Path& path) {
  require_replaceable("--answers", path, "file of answers", [](std::string_view start) {
    return start.starts_with(R"({"report_version":)") &&
           start.substr(0, 32).find(R"("subject":)") != std::string_view::npos;
  });
}

std::string list_answers(const TokenizedQuestions& paper, const Exam& exam, const Exam* source) {
  std::string lines;
  for (size_t index = 0; index < paper.prompts.size(); ++index) {
    const Question& question = paper.set.questions[index];
    Json line = JsonObject{{"report_version", kReportVersion},
                           {"subject", question.subject},
                           {"index", question.index},
                           {"key", question.key},
                           {"text", exam.answers()[index].text},
                           {"mark", exam.answers()[index].mark}};
    if (source != nullptr) {
      line["source_text"] = source->answers()[index].text;
      line["source_mark"] = source->answers()[index].mark;
    }
    line["prompt"] = question.prompt;
    line["input_ids"] = paper.prompts[index].tokens;
    lines += dump_json(line) + "\n";
  }
  return lines;
}

}  // namespace tare
