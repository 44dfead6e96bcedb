// GSM8K (Cobbe et al., 2021, arXiv:2110.14168). The prompts and the scoring are lm-evaluation-harness's, except for how
// the few-shot examples are drawn.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "io/archive.h"
#include "io/field.h"
#include "io/text_file.h"
#include "text/questions.h"
#include "text/regex.h"

namespace tare {
namespace {

constexpr int64_t kMaxFileBytes = 64 * kMiB;
constexpr size_t kMaxProblemBytes = 64 * kKiB;
constexpr std::string_view kBeforeResult = "#### ";

struct Problems {
  std::string file;
  std::vector<std::pair<std::string, std::string>> rows;  // Each row is a question and its worked answer.
};

Problems read_problems(const Member& member) {
  std::string text = decode_text(member.place, member.bytes);
  unify_line_ends(text);
  Problems problems{member.place};
  int64_t number = 0;
  for (const std::string_view line : lines_of(text)) {
    ++number;
    if (trim(line).empty()) continue;
    const Field record(parse_json(line, JsonSyntax::kStrict, member.place, number), member.place,
                       fmt::format("line {}", number));
    if (line.size() > kMaxProblemBytes)
      record.fail("it is longer than the limit of 64 KiB", "give one problem on each line");
    problems.rows.emplace_back(record["question"].string(), record["answer"].string());
    if (trim(problems.rows.back().first).empty()) record["question"].fail("it is empty", "give the problem's text");
    if (problems.rows.back().second.find(kBeforeResult) == std::string::npos) {
      record["answer"].fail("it has no result", "end it with a line such as \"#### 18\"");
    }
  }
  if (!problems.rows.empty()) return problems;
  throw Error({.file = member.place, .cause = "it has no problems", .remedy = "get the file again"});
}

// Reads the one file that is named after the split, as train-first200.jsonl is. train.jsonl wins over
// train_socratic.jsonl.
Problems read_split(const Path& data, const std::string& split) {
  std::vector<Member> found;
  const auto wanted = [&](std::string_view name) { return name.starts_with(split) && name.ends_with(".jsonl"); };
  for_each_member(data, wanted, kMaxFileBytes, [&](Member member) {
    found.push_back(std::move(member));
    if (found.size() > 8) found.back().bytes = std::string();
  });
  const auto is_plain = [&](const Member& member) { return member.name == split + ".jsonl"; };
  if (found.size() <= 8 && std::ranges::any_of(found, is_plain)) std::erase_if(found, std::not_fn(is_plain));
  if (found.size() == 1) return read_problems(found[0]);
  throw Error({.file = data,
               .cause = found.empty() ? fmt::format("it has no {}.jsonl", split)
                                      : fmt::format("it has both {} and {}", found[0].place, found[1].place),
               .remedy = "give the folder or archive that holds GSM8K's test.jsonl and train.jsonl"});
}

std::string bare(std::string_view text) {
  std::string number(text);
  std::erase_if(number, [](char c) { return c == ',' || c == '$'; });
  if (const size_t mark = number.rfind(kBeforeResult); mark != std::string::npos)
    number.erase(0, mark + kBeforeResult.size());
  if (number.ends_with('.')) number.pop_back();
  return number;
}

std::vector<std::string_view> matches(const Regex& regex, std::string_view text) {
  std::vector<std::string_view> all;
  regex.partition(text, [&](std::string_view part, bool is_match) {
    if (is_match) all.push_back(part);
  });
  return all;
}

}  // namespace

QuestionSet read_gsm8k(const QuestionRequest& request) {
  const bool lone_file = is_file(request.data) && request.data.extension() == ".jsonl";
  const Problems test = lone_file ? read_problems({"", request.data, read_file(request.data, kMaxFileBytes)})
                                  : read_split(request.data, "test");
  const Path beside = request.data.has_parent_path() ? request.data.parent_path() : ".";
  const Problems train = request.shots > 0 ? read_split(lone_file ? beside : request.data, "train") : Problems();
  if (std::ssize(train.rows) < request.shots) {
    throw Error(
        {.file = train.file,
         .cause = fmt::format("it has {} of the {} worked examples that are needed", train.rows.size(), request.shots),
         .remedy = "give the whole file, or lower --shots"});
  }
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): every run asks the same.
  QuestionSet set{.available = std::ssize(test.rows)};
  int64_t bytes = 0;
  for (const int64_t index : sample_indices(set.available, request.samples, random)) {
    random.seed(index);  // A problem then has the same shots in any sample.
    std::vector<size_t> shots;
    std::string prompt;
    while (std::ssize(shots) < request.shots) {
      const size_t shot = random() % train.rows.size();
      if (contains(shots, shot)) continue;
      shots.push_back(shot);
      prompt += fmt::format("Question: {}\nAnswer: {}\n\n", train.rows[shot].first, train.rows[shot].second);
    }
    prompt += fmt::format("Question: {}\nAnswer:", test.rows[index].first);
    bytes += std::ssize(prompt);
    if (bytes > kMaxPromptBytes) refuse_long_prompts(request.data);
    set.questions.push_back({"", index, std::move(prompt), bare(trim(test.rows[index].second))});
  }
  return set;
}

NumberMarks mark_number(std::string_view text, std::string_view key) {
  static const Regex kStrict("#### -?[0-9.,]+");
  static const Regex kFlexible("-?[$0-9.,]{2,}|-?[0-9]+");
  const std::vector<std::string_view> results = matches(kStrict, text);
  const std::vector<std::string_view> numbers = matches(kFlexible, text);
  return {!results.empty() && bare(results.front()) == key, !numbers.empty() && bare(numbers.back()) == key};
}

}  // namespace tare
