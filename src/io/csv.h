#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

struct CsvRow {
  std::vector<std::string> cells;
  int64_t number;  // From 1, as a spreadsheet counts.
  int64_t line;

  std::string place() const;
};

// RFC 4180, with a comma, a semicolon or a tab between cells: the one that Excel's `sep=` line names, or else the one
// that divides the first row into `usual_cells`, or most. Empty rows, and empty cells at a row's end, are left out.
// A line break in a cell becomes LF, unless rows end with LF alone, where a CR can only be part of the text.
std::vector<CsvRow> parse_csv(std::string_view text, const std::string& file, size_t usual_cells);

}  // namespace tare
