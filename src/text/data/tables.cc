#include "text/data/tables.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

// NOLINTBEGIN(clang-diagnostic-c23-extensions): both compilers take #embed in C++ too.
constexpr unsigned char kArrowSource[] = {
#embed "arrow_rows.py"
};
// NOLINTEND(clang-diagnostic-c23-extensions)

constexpr std::array kArrowExtensions = {".parquet", ".pq", ".arrow", ".arrows", ".feather"};

}  // namespace

CsvRecords::CsvRecords(TextReader text, const std::string& column)
    : file_(text.name()), rows_(std::move(text), kLargestRecord) {
  for (const std::string& name : rows_.next().value_or(CsvRow{}).cells)
    keys_.push_back(trim(name) == column ? column : lower_case(trim(name)));
}

bool CsvRecords::next() {
  row_ = rows_.next().value_or(CsvRow{});
  if (row_.cells.size() <= keys_.size()) return !row_.cells.empty();
  throw Error({.file = file_,
               .place = row_.place(),
               .cause = fmt::format("it has {} cells, but the header has {}", row_.cells.size(), keys_.size()),
               .remedy = "name each column in the first row, and quote any cell that holds the separator"});
}

RecordText CsvRecords::take() {
  row_.cells.resize(keys_.size());
  std::string source;
  for (size_t i = 0; i < keys_.size(); ++i) {
    const std::string& cell = row_.cells[i];
    const bool is_list = keys_[i] == "input_ids" || keys_[i] == "attention_mask";
    source += fmt::format("{}{}:", i == 0 ? '{' : ',', dump_json(keys_[i]));
    source += cell.empty() ? "null" : is_list ? cell : dump_json(cell);
  }
  return {source + '}', file_, row_.line, row_.place()};
}

bool ArrowRecords::reads(const Path& path) {
  if (contains(kArrowExtensions, lower_case(path.extension().string()))) return true;
  using namespace std::string_view_literals;
  // Parquet's first page opens with the byte 0x15, which tells it from a text that starts with "PAR1".
  const std::string start = is_file(path) ? read_start(path, 8) : "";
  return start.starts_with("PAR1\x15") || start == "ARROW1\0\0"sv;
}

ArrowRecords::ArrowRecords() : helper_({{"arrow_rows", kArrowSource}}, "pyarrow") {}

Json ArrowRecords::call(std::string_view function, JsonObject arguments) {
  Json reply = helper_.call(function, std::move(arguments));
  if (!reply.contains("error")) return reply;
  throw Error({.file = file_,
               .cause = "it cannot be read as Parquet or Arrow: " + printable(reply.value("error", "")),
               .remedy = "get the file again if it is cut short"});
}

void ArrowRecords::open(const Path& path, const std::vector<std::string>& keys) {
  file_ = path;
  refuse_lfs_pointer(path, read_start(path, 64));
  const std::vector<uint8_t> bytes(file_.begin(), file_.end());
  count_ = call("open_table", {{"path", bytes}, {"keys", keys}}).value("count", int64_t{0});
  row_ = -1;
  first_held_ = 0;
  held_.clear();
}

RecordText ArrowRecords::take() {
  constexpr int64_t kRowsAhead = 256;
  if (const int64_t end = first_held_ + std::ssize(held_); row_ >= end) {
    call("read_rows", {{"first", row_}, {"count", row_ == end ? kRowsAhead : 1}, {"largest", kLargestRecord}})["rows"]
        .get_to(held_);
    first_held_ = row_;
  }
  const std::string place = fmt::format("row {}", row_ + 1);
  if (held_.empty()) refuse_large_record(file_, place);
  return {std::move(held_[row_ - first_held_]), file_, 1, place};
}

}  // namespace tare
