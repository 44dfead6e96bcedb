#include "io/csv.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

constexpr size_t kMaxCells = 1000;
constexpr int64_t kMaxRows = 1'000'000;

class Reader {
 public:
  Reader(std::string_view text, const std::string& file, char separator)
      : rest_(text), file_(file), separator_(separator) {}

  bool at_end() const { return rest_.empty(); }

  CsvRow next() {
    row_ = {.number = row_.number + 1, .line = line_};
    if (row_.number > kMaxRows) fail(fmt::format("it has more than the limit of {} rows", kMaxRows), "split the file");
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
  CsvRow row_{};
  int64_t line_ = 1;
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
    return std::pair(cells == usual_cells, cells);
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
    if (CsvRow row = reader.next(); !row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace tare
