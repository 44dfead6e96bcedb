#include "io/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

constexpr size_t kMaxCells = 1000;
constexpr int64_t kMaxRows = 1'000'000;

class Reader {
 public:
  Reader(std::string_view text, const std::string& file, char separator, int64_t rows_before = 0, int64_t line = 1)
      : rest_(text), file_(file), separator_(separator), row_{.number = rows_before}, line_(line) {}

  bool at_end() const { return rest_.empty(); }
  int64_t line() const { return line_; }

  CsvRow next() {
    row_ = {.number = row_.number + 1, .line = line_};
    do {
      row_.cells.push_back(rest_.starts_with('"') ? quoted_cell() : std::string(take(cell_end())));
      if (row_.cells.size() > kMaxCells)
        fail(fmt::format("it has more than {} cells", kMaxCells), "check its line ends");
    } while (skip(separator_));
    if (!at_end()) ends_with_cr_ = skip('\r');
    skip('\n');
    ++line_;
    for (std::string& cell : row_.cells) {
      if (ends_with_cr_) unify_line_ends(cell);
    }
    while (!row_.cells.empty() && trim(row_.cells.back()).empty()) row_.cells.pop_back();
    return row_;
  }

 private:
  [[noreturn]] void fail(const std::string& cause, const std::string& remedy) const {
    throw Error({.file = file_, .place = row_.place(), .cause = cause, .remedy = remedy});
  }

  size_t cell_end() const { return std::min(rest_.find_first_of(std::string{separator_, '\r', '\n'}), rest_.size()); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  bool skip(char wanted) { return rest_.starts_with(wanted) && !take(1).empty(); }

  std::string quoted_cell() {
    std::string cell;
    skip('"');
    while (true) {
      const size_t quote = rest_.find('"');
      if (quote == std::string_view::npos)
        fail("a quote is never closed", "close it, or get the file again if it is cut short");
      cell += take(quote);
      skip('"');
      if (!skip('"')) break;
      cell += '"';
    }
    line_ += std::ranges::count(cell, '\n');
    if (!trim(take(cell_end())).empty())
      fail("there is text after a cell's closing quote", "write a quote inside a cell twice");
    return cell;
  }

  std::string_view rest_;
  const std::string& file_;
  char separator_;
  CsvRow row_;
  int64_t line_;
  bool ends_with_cr_ = false;
};

size_t first_cells(std::string_view text, char separator) try {
  const std::string file;
  for (Reader reader(text, file, separator); !reader.at_end();) {
    if (const size_t cells = reader.next().cells.size(); cells > 0) return cells;
  }
  return 0;
} catch (const Error&) {
  return 0;
}

char separator_of(std::string_view text, size_t usual_cells) {
  if (text.starts_with("sep=") && text.size() > 4) return text[4];
  return std::ranges::max({',', ';', '\t'}, {}, [&](char separator) {
    const size_t cells = first_cells(text, separator);
    return std::pair(cells > 0 && cells == usual_cells, cells);
  });
}

}  // namespace

std::string CsvRow::place() const {
  return number == line ? fmt::format("row {}", number) : fmt::format("row {} (line {})", number, line);
}

std::vector<CsvRow> parse_csv(std::string_view text, const std::string& file, size_t usual_cells) {
  Reader reader(text, file, separator_of(text, usual_cells));
  if (text.starts_with("sep=")) reader.next();
  std::vector<CsvRow> rows;
  while (!reader.at_end()) {
    CsvRow row = reader.next();
    if (row.number > kMaxRows) {
      throw Error({.file = file,
                   .place = row.place(),
                   .cause = fmt::format("it has more than the limit of {} rows", kMaxRows),
                   .remedy = "split the file"});
    }
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

CsvStream::CsvStream(TextReader reader, size_t largest_row) : reader_(std::move(reader)), largest_row_(largest_row) {
  reader_.read_more(text_);
  // With one column, a .tsv file's commas are text.
  const bool has_tabs = lower_case(reader_.name().filename().native()).find(".tsv") != std::string::npos;
  separator_ = separator_of(text_, 0);
  if (has_tabs && !text_.starts_with("sep=") && first_cells(text_, separator_) <= 1) separator_ = '\t';
  if (text_.starts_with("sep=")) next();
}

// Reads on until the next row is whole, and returns its length. Only a quote that opens a cell hides a line break.
size_t CsvStream::whole_row() {
  bool is_quoted = false;
  bool may_open = true;
  for (size_t length = 0; length <= largest_row_; ++length) {
    while (position_ + length == text_.size()) {
      text_.erase(0, std::exchange(position_, 0));
      if (!reader_.read_more(text_)) return length;
    }
    const char c = text_[position_ + length];
    if (c == '\n' && !is_quoted) return length + 1;
    const bool turns = c == '"' && (is_quoted || may_open);
    is_quoted = is_quoted != turns;
    may_open = turns || c == separator_;  // A doubled quote closes the cell and opens it again.
  }
  throw Error(
      {.file = reader_.name(),
       .place = CsvRow{{}, rows_ + 1, line_}.place(),
       .cause = fmt::format("the row is larger than the limit of {}", format_size(static_cast<int64_t>(largest_row_))),
       .remedy = "check that each quote is closed"});
}

std::optional<CsvRow> CsvStream::next() {
  while (const size_t length = whole_row()) {
    Reader reader(std::string_view(text_).substr(position_, length), reader_.name().native(), separator_, rows_++,
                  line_);
    CsvRow row = reader.next();
    position_ += length;
    line_ = reader.line();
    if (!row.cells.empty()) return row;
  }
  return std::nullopt;
}

}  // namespace tare
