// One JSON record of a data file. Parsed JSON takes up to 50 times the memory of its text, so a record's long strings
// and lists stay text, and are parsed piece by piece when they are read.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "io/field.h"
#include "text/text_source.h"

namespace tare {

inline constexpr std::string_view kRecordForms =
    R"(write each line as {"text": "..."}, {"messages": [...]} or {"input_ids": [15, 2, 7]})";

inline constexpr size_t kLargestRecord = 16 * kMiB;
[[noreturn]] void refuse_large_record(const std::string& file, const std::string& place);

// A record that has not been parsed. It starts on `line`, and `place` says where that is, for errors.
struct RecordText {
  std::string source;
  std::string file;
  int64_t line = 1;
  std::string place;
};

class RecordReader {
 public:
  virtual ~RecordReader() = default;

  // Steps to the next record, which costs little unless it is then taken. Returns false at the end.
  virtual bool next() = 0;
  virtual RecordText take() = 0;
};

// Returns the JSON value at the start of the text, going by quotes and brackets alone, or all of it if the value never
// closes.
std::string_view first_value(std::string_view text);
std::string_view after_space(std::string_view text);
// Whether the text opens a list whose first item is a message of a chat.
bool starts_list_of_turns(std::string_view text);

class Record {
 public:
  explicit Record(const RecordText& text);  // The text must outlive the record.

  // Returns the record with each long string and list left empty.
  const Field& outline() const { return outline_; }

  // Whether the key holds more than null, NaN, white space or an empty list.
  bool fills(const std::string& key) const;
  std::string member(const std::string& key) const;  // The result is JSON.

  // Returns the record itself if it is a string, and otherwise its `text`.
  TextSource text() const;
  void for_each_item(const std::string& key, const std::function<void(const Field&)>& visit) const;

 private:
  Json parse(std::string_view json, int64_t line) const;
  Json parse_outline();
  int64_t line_of(std::string_view part) const;

  std::string_view source_;
  std::string file_;
  int64_t line_;
  std::string place_;
  std::map<std::string, std::string_view> long_members_;
  Field outline_;
};

}  // namespace tare
