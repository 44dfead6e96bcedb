// Streams a file of plain text or JSON records.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/file.h"
#include "io/text_file.h"
#include "text/data/record.h"

namespace tare {

// The two are told apart by the file's extension and its content. It is read once and only as far as it is asked for,
// so it may be a pipe, and of any size.
class DataFile final : public RecordReader {
 public:
  DataFile(TextReader reader, const std::string& extension);

  bool has_records() const { return shape_ != Shape::kPlainText; }
  // Returns the contents of a plain text file. The source is valid while this object is.
  TextSource text();
  // Returns the next piece of those contents, of at least `bytes` unless it is the last. It ends at a line's end if one
  // is near, and is valid until the next call.
  std::string_view next_passage(size_t bytes);

  bool next() override;
  RecordText take() override;

 private:
  enum class Shape : uint8_t {
    kPlainText,
    kLines,    // Each line is a record.
    kObjects,  // Each record takes several lines, or the file is one chat.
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
  size_t record_bytes_ = 0;  // The current record lies at the start of rest().
  int64_t line_ = 1;
  int64_t records_ = 0;
};

}  // namespace tare
