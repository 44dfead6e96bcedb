// Reads a table's rows as JSON records, so that all forms of a data set go one way from there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/csv.h"
#include "text/data/record.h"
#include "text/python/helper.h"

namespace tare {

// The first row names the columns. An empty cell is null.
class CsvRecords final : public RecordReader {
 public:
  // `column` is kept as it is spelt, whereas other names are made lower case.
  CsvRecords(TextReader text, const std::string& column);

  bool next() override;
  RecordText take() override;

 private:
  std::string file_;
  CsvStream rows_;
  std::vector<std::string> keys_;
  CsvRow row_{};
};

// Reads Parquet, and Arrow's files and streams. One reader serves the files of a data set in turn.
class ArrowRecords final : public RecordReader {
 public:
  static bool reads(const Path& path);

  ArrowRecords();
  // Only the columns that `keys` names are read.
  void open(const Path& path, const std::vector<std::string>& keys);

  bool next() override { return ++row_ < count_; }
  RecordText take() override;

 private:
  Json call(std::string_view function, JsonObject arguments);

  PythonHelper helper_;
  std::string file_;
  int64_t count_ = 0;
  int64_t row_ = -1;
  std::vector<std::string> held_;
  int64_t first_held_ = 0;
};

}  // namespace tare
