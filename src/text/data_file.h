// Streams a calibration or evaluation data file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "io/text_file.h"
#include "text/record.h"

namespace tare {

// A user's data: plain text or JSON records, told apart by the file's extension and its content. It is read once and
// only as far as it is asked for, so it may be a pipe, and of any size.
class DataFile {
 public:
  explicit DataFile(const Path& path);

  bool has_records() const { return shape_ != Shape::kPlainText; }
  // Returns the contents of a plain text file. The source is valid while this object is.
  TextSource text();

  // Returns the next record: a string, or an object with `text` or `input_ids`. Any other record is an error that names
  // its line. The record is valid until the next call.
  std::optional<Record> next_record();

 private:
  enum class Shape : uint8_t {
    kPlainText,
    kLines,    // Each line is a record.
    kObjects,  // Each record takes several lines.
    kArray,
  };

  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  void read_ahead(size_t bytes);
  std::string_view next_source();
  void advance(size_t bytes);
  void skip_space();
  bool array_continues();
  [[noreturn]] void fail(const std::string& cause, const std::string& remedy) const;

  std::string file_;
  TextReader reader_;
  std::string text_;  // What has been read and not yet dropped. Its first position_ bytes are used up.
  Shape shape_ = Shape::kPlainText;
  size_t position_ = 0;
  int64_t line_ = 1;
  int64_t records_ = 0;
};

}  // namespace tare
