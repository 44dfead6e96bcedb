// Parses CSV files as spreadsheets save them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/text_file.h"

namespace tare {

struct CsvRow {
  std::vector<std::string> cells;
  int64_t number;  // Rows count from 1, as in a spreadsheet.
  int64_t line;

  std::string place() const;
};

// Parses RFC 4180 with a comma, a semicolon or a tab between cells. The separator is the one that Excel's `sep=` line
// names, or else the one that gives the first row `usual_cells`, or else the most cells. Empty rows, and empty cells at
// a row's end, are left out. A line break in a cell becomes LF, unless rows end with LF alone, where a CR can only be
// part of the text.
std::vector<CsvRow> parse_csv(std::string_view text, const std::string& file, size_t usual_cells);

// Gives the rows of a file of any size in the same way, one at a time. The first row's cells choose the separator.
class CsvStream {
 public:
  CsvStream(TextReader reader, size_t largest_row);

  std::optional<CsvRow> next();

 private:
  size_t whole_row();

  TextReader reader_;
  size_t largest_row_;
  std::string text_;
  size_t position_ = 0;
  char separator_;
  int64_t rows_ = 0;
  int64_t line_ = 1;
};

}  // namespace tare
