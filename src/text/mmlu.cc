// MMLU (Hendrycks et al., 2020, arXiv:2009.03300), with TensorRT-LLM's prompts or lm-evaluation-harness's.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/archive.h"
#include "io/csv.h"
#include "io/text_file.h"
#include "text/questions.h"
#include "text/unicode.h"

namespace tare {
namespace {

constexpr size_t kCells = 6;
constexpr int64_t kMaxSubjectBytes = 32 * kMiB;
constexpr const char* kColumns = "give each row six cells: the question, four choices and the right letter";

using Row = std::array<std::string, kCells>;  // The last cell is the answer, as a capital letter.

struct Table {
  std::string file;
  std::vector<Row> rows;
};

bool is_letter(std::string_view cell) {
  const std::string letter = lower_case(trim(cell));
  return letter.size() == 1 && letter[0] >= 'a' && letter[0] <= 'd';
}

// Returns the column of each of the six cells, if the row is a header. Other columns, such as an index, are ignored.
std::optional<std::array<size_t, kCells>> header_columns(const CsvRow& row, const std::string& file) {
  const std::array<std::vector<std::string_view>, kCells> names{
      {{"question", "input", "prompt", "0"},
       {"a", "choicea", "optiona", "choice1", "option1", "1"},
       {"b", "choiceb", "optionb", "choice2", "option2", "2"},
       {"c", "choicec", "optionc", "choice3", "option3", "3"},
       {"d", "choiced", "optiond", "choice4", "option4", "4"},
       {"answer", "target", "label", "key", "correct", "correctanswer", "5"}}};
  std::vector<std::string> cells;
  for (const std::string& cell : row.cells) {
    std::erase_if(cells.emplace_back(lower_case(cell)), [](char c) { return c == ' ' || c == '_'; });
  }
  std::array<size_t, kCells> columns{};
  for (size_t column = 0; column < kCells; ++column) {
    columns[column] = std::ranges::find_first_of(cells, names[column]) - cells.begin();
  }
  const auto refuse = [&](const std::string& cause) {
    throw Error({.file = file,
                 .place = row.place(),
                 .cause = cause,
                 .remedy = "name the columns question, A, B, C, D and answer"});
  };
  const bool is_whole = std::ranges::max(columns) < cells.size();
  if (is_whole && contains(cells, "e")) refuse("the header has a fifth choice, and MMLU has four");
  if (is_whole) return columns;
  if (is_letter(cells.back()) || columns.back() == cells.size() || cells[columns.back()] == "5") return std::nullopt;
  // Names that tare does not know go by their place, if those that it knows are in theirs.
  for (size_t column = 0; column < kCells; ++column) {
    if (cells.size() == kCells && (columns[column] == column || columns[column] == kCells)) continue;
    const size_t missing = std::ranges::find(columns, cells.size()) - columns.begin();
    refuse(fmt::format("the header has no column \"{}\"", names[missing][0]));
  }
  std::iota(columns.begin(), columns.end(), 0);
  return columns;
}

Table read_table(const Member& member) {
  std::vector<CsvRow> rows = parse_csv(decode_text(member.place, member.bytes), member.place, kCells);
  const auto header = rows.empty() ? std::nullopt : header_columns(rows[0], member.place);
  const size_t width = header ? rows[0].cells.size() : kCells;
  Table table{member.place};
  for (CsvRow& row : std::span(rows).subspan(header ? 1 : 0)) {
    const auto refuse = [&](const std::string& cause, const std::string& remedy) {
      throw Error({.file = member.place, .place = row.place(), .cause = cause, .remedy = remedy});
    };
    if (row.cells.size() > width || row.cells.size() <= (header ? std::ranges::max(*header) : kCells - 1)) {
      refuse(fmt::format("it has {}, not {}", counted(std::ssize(row.cells), "cell"), width), kColumns);
    }
    Row& cells = table.rows.emplace_back();
    for (size_t column = 0; column < kCells; ++column) {
      const size_t from = header ? (*header)[column] : column;
      cells[column] = std::move(row.cells[from]);
      if (cells[column].empty()) refuse(fmt::format("its cell {} is empty", from + 1), kColumns);
    }
    if (!is_letter(cells.back()))
      refuse(fmt::format("its answer is \"{}\"", printable(cells.back(), 40)), "give A, B, C or D");
    cells.back() = std::string(1, static_cast<char>(lower_case(trim(cells.back()))[0] - 'a' + 'A'));
  }
  if (table.rows.empty()) throw Error({.file = member.place, .cause = "it has no questions", .remedy = kColumns});
  return table;
}

struct Subject {
  std::optional<Table> shots;
  std::optional<Table> test;
};

std::map<std::string, Subject> read_subjects(const Path& data, std::vector<std::string>& warnings) {
  const auto is_test = [](std::string_view name) { return lower_case(name).ends_with("_test.csv"); };
  const auto wanted = [&](std::string_view name) { return is_test(name) || lower_case(name).ends_with("_dev.csv"); };
  std::map<std::string, Subject> subjects;
  int64_t bytes = 0;
  for_each_member(data, wanted, kMaxSubjectBytes, [&](const Member& member) {
    bytes += std::ssize(member.bytes);
    if (bytes > kMaxPromptBytes || !is_utf8(member.name)) {
      throw Error({.file = member.place,
                   .cause = bytes > kMaxPromptBytes ? "the questions pass the limit of " + format_size(kMaxPromptBytes)
                                                    : "its name is not UTF-8",
                   .remedy = "check that this is MMLU's data"});
    }
    Subject& subject = subjects[member.name.substr(0, member.name.rfind('_'))];
    std::optional<Table>& table = is_test(member.name) ? subject.test : subject.shots;
    if (table)
      throw Error({.file = member.place,
                   .cause = "it is also there as " + table->file,
                   .remedy = "give a folder with only one of them"});
    table = read_table(member);
  });
  std::vector<std::string> untested;
  std::erase_if(subjects, [&](const auto& entry) {
    if (!entry.second.test) untested.push_back(entry.first);
    return !entry.second.test;
  });
  if (!untested.empty())
    warnings.push_back(fmt::format("{} has worked examples but no questions for {}", data.native(), some_of(untested)));
  if (!subjects.empty()) return subjects;
  throw Error({.file = data,
               .cause = "it has no file named SUBJECT_test.csv",
               .remedy = "give MMLU's data.tar, or the folder that holds its dev and test folders"});
}

// TensorRT-LLM reads the files with pandas, which takes these cells for missing, and prints them as nan.
std::string_view as_pandas_prints(std::string_view cell) {
  constexpr auto kMissing =
      std::to_array<std::string_view>({"None", "NA", "N/A", "n/a", "NaN", "-NaN", "-nan", "NULL", "null", "<NA>",
                                       "#N/A", "#NA", "#N/A N/A", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"});
  return contains(kMissing, cell) ? "nan" : cell;
}

std::string_view stripped(std::string_view text) {
  text.remove_prefix(leading_space(text));
  return text.substr(0, text.size() - trailing_space(text));
}

std::string asked(const Row& row, bool harness_style) {
  const auto cell = [&](size_t column) { return harness_style ? row[column] : as_pandas_prints(row[column]); };
  return fmt::format("{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:", harness_style ? stripped(row[0]) : cell(0), cell(1),
                     cell(2), cell(3), cell(4));
}

std::string opening(std::string name, const Subject& subject, const QuestionRequest& request) {
  const int64_t shots = subject.shots ? std::ssize(subject.shots->rows) : 0;
  if (shots < request.shots) {
    throw Error({.file = subject.shots ? subject.shots->file : subject.test->file,
                 .cause = subject.shots
                              ? fmt::format("it has {} of the {} worked examples that are needed", shots, request.shots)
                              : fmt::format("there is no {}_dev.csv with its worked examples", name),
                 .remedy = "give MMLU's whole dev folder too, or lower --shots"});
  }
  std::ranges::replace(name, '_', ' ');
  std::string text = fmt::format("The following are multiple choice questions (with answers) about {}{}.\n\n",
                                 request.harness_style ? "" : " ", name);
  for (int64_t shot = 0; shot < request.shots; ++shot) {
    const Row& row = subject.shots->rows[shot];
    text += fmt::format("{} {}\n\n", asked(row, request.harness_style), row.back());
  }
  return text;
}

}  // namespace

std::vector<int64_t> sample_indices(int64_t total, int64_t count, std::mt19937& random) {
  std::vector<int64_t> indices(total);
  std::iota(indices.begin(), indices.end(), 0);
  if (total <= count) return indices;
  for (auto last = static_cast<uint64_t>(total - 1); last > 0; --last) {
    uint64_t other = last + 1;
    while (other > last) other = random() & (std::bit_ceil(last + 1) - 1);
    std::swap(indices[last], indices[other]);
  }
  indices.resize(count);
  return indices;
}

void refuse_long_prompts(const Path& data) {
  throw Error({.file = data,
               .cause = "its prompts pass the limit of " + format_size(kMaxPromptBytes),
               .remedy = "lower --samples"});
}

QuestionSet read_mmlu(const QuestionRequest& request) {
  if (is_file(request.data) && request.data.extension() == ".csv") {
    throw Error({.file = request.data,
                 .cause = "it is one subject's file",
                 .remedy = "give the folder that holds it and its _dev.csv"});
  }
  QuestionSet set;
  const std::map<std::string, Subject> subjects = read_subjects(request.data, set.warnings);
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the protocol's.
  int64_t bytes = 0;
  for (const auto& [name, subject] : subjects) {
    const std::vector<Row>& rows = subject.test->rows;
    const std::string start = opening(name, subject, request);
    set.available += std::ssize(rows);
    for (const int64_t index :
         sample_indices(std::ssize(rows), divide_up(request.samples, std::ssize(subjects)), random)) {
      set.questions.push_back({name, index, start + asked(rows[index], request.harness_style), rows[index].back()});
      bytes += std::ssize(set.questions.back().prompt);
      if (bytes > kMaxPromptBytes) refuse_long_prompts(request.data);
    }
  }
  return set;
}

bool is_right_letter(std::string_view text, std::string_view key) { return stripped(text).starts_with(key); }

}  // namespace tare
