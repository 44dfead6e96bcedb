#include "text/data/record.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "text/unicode.h"

namespace tare {
namespace {

constexpr size_t kLongValue = 64 * kKiB;

bool is_long(std::string_view value) {
  const bool string = value.starts_with('"') && value.ends_with('"');
  return value.size() > kLongValue && (string || (value.starts_with('[') && value.ends_with(']')));
}

// Returns the start of a JSON string's contents, cut where that splits no character, escape or surrogate pair.
std::string_view first_piece(std::string_view contents) {
  size_t end = 0;
  while (end < contents.size() && (end < kLongValue || continues_character(contents[end]))) {
    if (contents[end] != '\\') {
      ++end;
    } else if (contents.substr(end).starts_with("\\u")) {
      const std::string digits = lower_case(contents.substr(end + 2, 2));
      end += digits >= "d8" && digits <= "db" ? 12 : 6;
    } else {
      end += 2;
    }
  }
  return contents.substr(0, end);
}

}  // namespace

std::string_view first_value(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (in_string) {
      at += c == '\\' ? 1 : 0;
      in_string = c != '"';
    } else if (c == '"' || c == '{' || c == '[') {
      in_string = c == '"';
      depth += in_string ? 0 : 1;
    } else if (depth == 0) {
      return text.substr(0, text.find_first_of(",]\n", at));
    } else if (c == '}' || c == ']') {
      --depth;
    }
    if (depth == 0 && !in_string) return text.substr(0, at + 1);
  }
  return text;
}

std::string_view after_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\n"), text.size()));
}

bool starts_list_of_turns(std::string_view text) {
  if (!text.starts_with('[')) return false;
  const std::string_view item = first_value(after_space(text.substr(1)));
  if (!item.starts_with('{')) return false;
  try {
    const Field turn = Record({std::string(item)}).outline();
    const bool has_content = turn["content"].exists() || turn["tool_calls"].exists();
    return (turn["role"].exists() && has_content) || (turn["from"].exists() && turn["value"].exists());
  } catch (const Error&) {
    return false;  // The caller's own parsing names the fault.
  }
}

void refuse_large_record(const std::string& file, const std::string& place) {
  throw Error({.file = file,
               .place = place,
               .cause = fmt::format("the record is larger than the limit of {} MiB", kLargestRecord / kMiB),
               .remedy = "split it into several, or save the text as a plain .txt file"});
}

Record::Record(const RecordText& text)
    : source_(trim(text.source)),
      file_(text.file),
      line_(text.line),
      place_(text.place),
      outline_(parse_outline(), text.file, text.place) {}

bool Record::fills(const std::string& key) const {
  if (long_members_.contains(key)) return true;
  const Field field = outline_[key];
  const Json& value = field.json();
  if (value.is_string()) return !bare_number(value) && !is_blank(source_of(value.get_ref<const std::string&>()));
  return !value.empty();
}

std::string Record::member(const std::string& key) const {
  const auto found = long_members_.find(key);
  return found != long_members_.end() ? std::string(found->second) : dump_json(outline_[key].json());
}

Json Record::parse(std::string_view json, int64_t line) const {
  try {
    // Python writes NaN and Infinity, which only the lenient syntax has. That is slower, and seldom needed.
    const bool has_bare = json.find("NaN") != std::string_view::npos || json.find("Infinity") != std::string_view::npos;
    return parse_json(json, has_bare ? JsonSyntax::kLenient : JsonSyntax::kStrict, file_, line);
  } catch (const Error& error) {
    Problem problem = error.problem();
    if (problem.place.empty()) problem.place = fmt::format("line {}", line);
    problem.remedy =
        fmt::format("{}; plain text belongs in a .txt file, without JSON lines at its start", kRecordForms);
    throw Error(problem);
  }
}

int64_t Record::line_of(std::string_view part) const {
  return line_ + std::ranges::count(source_.substr(0, part.data() - source_.data()), '\n');
}

// Walks over the members of the outer object. At anything unexpected it stops, and the parser names the fault.
Json Record::parse_outline() {
  if (source_.size() <= kLongValue) return parse(source_, line_);
  if (source_.starts_with('"') && is_long(source_) && first_value(source_).size() == source_.size()) return "";
  std::string outline;
  const char* copied = source_.data();
  std::string_view rest = source_;
  for (char before = '{'; rest.starts_with(before); before = ',') {
    rest = after_space(rest.substr(1));
    const std::string_view key = first_value(rest);
    rest = after_space(rest.substr(key.size()));
    if (!key.starts_with('"') || !rest.starts_with(':')) break;
    rest = after_space(rest.substr(1));
    const std::string_view value = first_value(rest);
    rest = after_space(rest.substr(value.size()));
    const std::string name = parse(key, line_).get_ref<const std::string&>();
    long_members_.erase(name);  // Of repeated keys the last counts.
    if (!is_long(value) || rest.empty()) continue;
    long_members_.emplace(name, value);
    outline.append(copied, value.data() - copied).append({value.front(), value.back()});
    outline.append(std::ranges::count(value, '\n'), '\n');
    copied = value.data() + value.size();
  }
  return parse(outline.append(copied, source_.data() + source_.size()), line_);
}

TextSource Record::text() const {
  const bool bare = outline_.json().is_string();
  const std::string_view short_text = bare ? outline_.string() : outline_["text"].string();
  const auto member = long_members_.find("text");
  if (bare ? !is_long(source_) : member == long_members_.end()) return source_of(short_text);
  const std::string_view quoted = bare ? source_ : member->second;
  return [this, line = line_of(quoted), rest = quoted.substr(1, quoted.size() - 2),
          text = std::string()](size_t bytes) mutable {
    while (text.size() < bytes && !rest.empty()) {
      const std::string_view piece = first_piece(rest);
      text += parse(fmt::format("\"{}\"", piece), line).get_ref<const std::string&>();
      rest.remove_prefix(piece.size());
    }
    return std::string_view(text);
  };
}

void Record::for_each_item(const std::string& key, const std::function<void(const Field&)>& visit) const {
  for (const Field& item : outline_[key].items()) visit(item);
  const auto member = long_members_.find(key);
  if (member == long_members_.end()) return;
  std::string_view rest = after_space(member->second.substr(1));
  for (int64_t index = 0; index > 0 || rest != "]"; ++index) {
    const std::string_view item = first_value(rest);
    rest = after_space(rest.substr(item.size()));
    const Field field(parse(item, line_), file_, fmt::format("{}: {}[{}]", place_, key, index));
    visit(field);
    if (rest == "]") return;
    if (!rest.starts_with(',')) field.fail("not valid JSON: a comma is missing after it", "add it");
    rest = after_space(rest.substr(1));
  }
}

}  // namespace tare
