#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "io/field.h"

namespace tare {

// A user's data: plain text or JSON records, told apart by the file's extension and its content. Records are parsed
// only as they are asked for.
class DataFile {
 public:
  explicit DataFile(const Path& path);

  bool has_records() const { return shape_ != Shape::kPlainText; }
  const std::string& text() const { return text_; }

  // A string, or an object with `text` or `input_ids`. Any other record is an error that names its line.
  std::optional<Field> next_record();

 private:
  enum class Shape : uint8_t {
    kPlainText,
    kLines,    // A record on each line.
    kObjects,  // Records that take several lines each.
    kArray,
  };

  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  void advance(size_t bytes);
  void skip_space();
  bool array_continues();
  [[noreturn]] void fail(const std::string& cause, const std::string& remedy) const;

  std::string file_;
  std::string text_;
  Shape shape_ = Shape::kPlainText;
  size_t position_ = 0;
  int64_t line_ = 1;
  int64_t records_ = 0;
};

}  // namespace tare
