#include "text/data/data_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "text/unicode.h"

namespace tare {
namespace {

constexpr size_t kMostPlainText = kGiB;
constexpr size_t kHead = 256 * kKiB;  // This much of a file's start decides its shape.

constexpr std::array kJsonExtensions = {".json", ".jsonl", ".ndjson", ".jsonlines"};
constexpr std::array kSampleKeys = {"text", "input_ids", "messages", "conversations", "conversation"};

bool has_any(const Json& record, const auto& keys) {
  return std::ranges::any_of(keys, [&](const char* key) {
    const Json* value = find_member(record, key);
    return value != nullptr && !value->is_null();
  });
}

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

std::optional<Json> try_parse(std::string_view text) {
  try {
    return parse_json(text, JsonSyntax::kStrict, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool opens_object(std::string_view text) {
  if (!text.starts_with('{')) return false;
  const std::string_view inside = after_space(text.substr(1));
  return inside.starts_with('"') || inside.starts_with('\'');
}

// An array that runs past the end of the text counts too.
bool is_one_array(std::string_view text) { return text.starts_with('[') && first_value(text).size() == text.size(); }

// Most of the first lines decide, so that a title or a broken line does not turn JSON lines into plain text.
bool mostly_json_lines(std::string_view text) {
  constexpr int kLinesToSee = 20;
  int lead = 0;
  for (int seen = 0; seen < kLinesToSee && !text.empty(); ++seen) {
    const std::string_view line = first_line(text);
    lead += opens_object(line) || (line.starts_with('[') && try_parse(line)) ? 1 : -1;
    text = after_space(text.substr(line.size()));
  }
  return lead > 0;
}

// Prose, code and logs can start with a bracket too. Unless `whole`, the file goes on after the text.
bool looks_like_records(std::string_view text, bool whole) {
  if (is_one_array(text)) {
    const std::string_view items = after_space(text.substr(1));
    const std::string_view item = first_value(items);
    const std::string_view next = after_space(items.substr(item.size()));
    if (opens_object(item) || (try_parse(item) && (next.starts_with(',') || next == "]"))) return true;
    if (!whole && next.empty() && (item.starts_with('"') || item.starts_with('['))) return true;
  } else if (opens_object(text)) {
    const std::string_view object = first_value(text);
    if (!whole && object.size() == text.size()) return true;
    const std::optional<Json> record = try_parse(object);
    if (record && (object.size() == text.size() || has_any(*record, kSampleKeys))) {
      return true;
    }
  }
  return mostly_json_lines(text);
}

}  // namespace

DataFile::DataFile(TextReader reader, const std::string& extension) : file_(reader.name()), reader_(std::move(reader)) {
  size_t blank = 0;
  while (text_.size() - blank < kHead && blank <= kLargestRecord && !reader_.ended()) {
    read_ahead(text_.size() + 1);
    blank += leading_space(rest().substr(blank));
  }
  if (blank > kLargestRecord) {
    throw Error({.file = file_,
                 .cause = fmt::format("it starts with over {} MiB of white space", kLargestRecord / kMiB),
                 .remedy = "give a file with text in it, or none to use the built-in text"});
  }
  if (blank == text_.size()) return;
  const std::string_view head = trim(text_);
  if (!contains(kJsonExtensions, extension) && !looks_like_records(head, reader_.ended())) return;
  if (is_one_array(head)) {
    shape_ = starts_list_of_turns(head) ? Shape::kObjects : Shape::kArray;
  } else {
    shape_ = trim(first_line(head)) == "{" ? Shape::kObjects : Shape::kLines;
  }
}

TextSource DataFile::text() {
  return [this](size_t bytes) {
    read_ahead(std::min(bytes, kMostPlainText + 1));
    if (text_.size() <= kMostPlainText) return rest();
    throw Error({.file = file_,
                 .cause = fmt::format("the windows need more of it than {}, the limit for plain text",
                                      format_size(kMostPlainText)),
                 .remedy = "ask for fewer samples, or save it as JSON lines"});
  };
}

std::string_view DataFile::next_passage(size_t bytes) {
  read_ahead((2 * bytes) + 1);
  std::string_view passage = rest();
  if (passage.size() > bytes) {
    const std::string_view slack = passage.substr(bytes, bytes);
    size_t end = slack.find('\n');
    end = bytes + (end != std::string_view::npos ? end + 1 : std::min(slack.find(' '), slack.size()));
    while (end < passage.size() && continues_character(passage[end])) ++end;
    passage = passage.substr(0, end);
  }
  position_ += passage.size();
  return passage;
}

bool DataFile::next() {
  advance(std::exchange(record_bytes_, 0));
  skip_space();
  if (shape_ == Shape::kArray ? !array_continues() : rest().empty()) return false;
  record_bytes_ = next_source().size();
  if (record_bytes_ == 0) fail("not valid JSON: a record is missing here", std::string(kRecordForms));
  ++records_;
  return true;
}

RecordText DataFile::take() {
  return {std::string(rest().substr(0, record_bytes_)), file_, line_,
          shape_ == Shape::kArray ? fmt::format("line {}, record {}", line_, records_) : fmt::format("line {}", line_)};
}

// Makes rest() at least `bytes` long, unless the file ends first.
void DataFile::read_ahead(size_t bytes) {
  if (rest().size() >= bytes || reader_.ended()) return;
  text_.erase(0, std::exchange(position_, 0));
  // Pages cost nothing until they are written, whereas a string that grows is held twice for a moment.
  if (bytes > kHead) text_.reserve(kLargestRecord + kHead);
  while (text_.size() < bytes && !reader_.ended()) reader_.read_more(text_);
}

std::string_view DataFile::next_source() {
  while (true) {
    const std::string_view source = shape_ == Shape::kLines ? first_line(rest()) : first_value(rest());
    if (source.size() > kLargestRecord) refuse_large_record(file_, fmt::format("line {}", line_));
    if (source.size() < rest().size() || reader_.ended()) return source;
    read_ahead(std::min(2 * source.size(), kLargestRecord) + 1);
  }
}

// Steps over the bracket or comma before the next item.
bool DataFile::array_continues() {
  if (records_ == 0 || rest().starts_with(',')) {
    advance(1);
    skip_space();
  } else if (!rest().empty() && !rest().starts_with(']')) {
    fail("not valid JSON: a comma is missing between two records", "add it");
  }
  if (rest().empty()) fail("not valid JSON: the array is not closed", "get the file again if it is cut short");
  if (!rest().starts_with(']')) return true;
  advance(1);
  skip_space();
  if (!rest().empty()) fail("not valid JSON: more follows the end of the array", "put all records in one array");
  return false;
}

void DataFile::advance(size_t bytes) {
  line_ += std::ranges::count(rest().substr(0, bytes), '\n');
  position_ += bytes;
}

// Files that were joined with `cat` can have a byte-order mark on any line.
void DataFile::skip_space() {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  while (true) {
    read_ahead(1);
    const size_t space = rest().starts_with(kByteOrderMark) ? kByteOrderMark.size() : leading_space(rest());
    if (space == 0) return;
    advance(space);
  }
}

void DataFile::fail(const std::string& cause, const std::string& remedy) const {
  throw Error({.file = file_, .place = fmt::format("line {}", line_), .cause = cause, .remedy = remedy});
}

}  // namespace tare
