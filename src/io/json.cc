#include "io/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "io/json_members.h"

namespace tare {
namespace {

// Stands in for a bare Infinity or NaN, which the parser does not take: {kBareNumber: "Infinity"}.
constexpr std::string_view kBareNumber = "tare bare number";

// Two bytes of text can make a value of 48, so a limit on the file's size alone would allow many gigabytes.
constexpr int64_t kMaxValues = 10'000'000;

size_t string_length(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// npos for a comment that never ends.
size_t comment_length(std::string_view text) {
  if (text.starts_with("//") || text.starts_with('#')) return std::min(text.find('\n'), text.size());
  if (!text.starts_with("/*")) return 0;
  const size_t end = text.find("*/", 2);
  return end == std::string_view::npos ? end : end + 2;
}

size_t bare_number_length(std::string_view text) {
  for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

// Every line stays where it is.
std::string to_strict(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  size_t comma = std::string::npos;  // Where the last token is, if it is a comma after an item.
  char previous = 0;
  int64_t bare_numbers = 0;  // Each makes two values, and the parser reads no further than its limit.
  while (!text.empty() && 2 * bare_numbers <= kMaxValues) {
    const char c = text[0];
    size_t length = 1;
    if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
      strict += c;
    } else if (const size_t comment = comment_length(text); comment > 0) {
      if (comment == std::string_view::npos) return strict += '/';  // For the parser to refuse.
      length = comment;
      strict.append(1, ' ').append(std::ranges::count(text.substr(0, length), '\n'), '\n');
    } else {
      if ((c == '}' || c == ']') && comma != std::string::npos) strict[comma] = ' ';
      comma = c == ',' && previous != '[' && previous != '{' ? strict.size() : std::string::npos;
      previous = c;
      if (const size_t bare = bare_number_length(text); bare > 0) {
        length = bare;
        ++bare_numbers;
        strict += fmt::format(R"({{"{}":"{}"}})", kBareNumber, text.substr(0, length));
      } else {
        if (c == '"') length = string_length(text);
        strict += text.substr(0, length);
      }
    }
    text.remove_prefix(length);
  }
  return strict;
}

class Builder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Builder(std::string_view text, const std::string& file, int64_t first_line, MemberSink sink = nullptr)
      : text_(text), file_(file), first_line_(first_line), sink_(std::move(sink)) {}

  Json parse() {
    // The parser would take a zero byte for the end, and pass over what follows.
    if (const size_t zero = text_.find('\0'); zero != std::string_view::npos) fail_at(zero, "it holds a zero byte");
    nlohmann::json::sax_parse(text_, this);
    return std::move(root_);
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add(value) : add(Json::Real{static_cast<double>(value), std::to_string(value)});
  }
  bool number_float(double value, const std::string& spelling) override { return add(Json::Real{value, spelling}); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(Json::Array{}); }
  bool start_object(size_t /*size*/) override { return open(Json::Object{}); }
  bool end_array() override { return add(close()); }

  bool key(std::string& name) override {
    open_.back().get<Json::Object>()->emplace_back(std::move(name), Json());
    return true;
  }

  bool end_object() override {
    Json object = close();
    const Json* bare = object.get<Json::Object>()->size() == 1 ? object.find(kBareNumber) : nullptr;
    const std::string* word = bare != nullptr ? bare->get<std::string>() : nullptr;
    if (word == nullptr || word->empty() || bare_number_length(*word) != word->size()) return add(std::move(object));
    return add(Json::Real{std::stod(*word), *word});
  }

  bool parse_error(size_t position, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    // The library's message starts with its own code and position.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    fail_at(position > 0 ? position - 1 : 0, cause);
  }

  [[noreturn]] void fail_at(size_t position, std::string_view cause) const {
    throw Error({.file = file_,
                 .place = fmt::format("line {}", first_line_ + std::ranges::count(text_.substr(0, position), '\n')),
                 .cause = fmt::format("not valid JSON: {}", printable(cause, 200)),
                 .remedy = "mend it there, or get the file again if it is cut short"});
  }

 private:
  bool add(Json value) {
    if (++values_ > kMaxValues) {
      throw Error({.file = file_,
                   .cause = fmt::format("its JSON has more than the limit of {} values", kMaxValues),
                   .remedy = "check that it is the right file"});
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* array = open_.back().get<Json::Array>()) {
      array->push_back(std::move(value));
    } else if (auto* object = open_.back().get<Json::Object>(); sink_ && open_.size() == 1) {
      sink_(std::move(object->back().first), std::move(value));
      object->pop_back();
    } else {
      object->back().second = std::move(value);
    }
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      throw Error({.file = file_,
                   .cause = fmt::format("its JSON is nested deeper than the limit of {} levels", kMaxJsonDepth),
                   .remedy = "check that it is the right file"});
    }
    open_.push_back(std::move(container));
    return true;
  }

  Json close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view text_;
  const std::string& file_;
  int64_t first_line_;
  MemberSink sink_;
  int64_t values_ = 0;
  std::vector<Json> open_;
  Json root_;
};

std::string quote(const std::string& text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return '"' + text + '"';  // Far faster, and most names are so.
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Json::Json(double value) {
  if (std::isfinite(value)) value_ = Real{value, nlohmann::json(value).dump()};
}

const Json* Json::find(std::string_view key) const {
  const auto* object = get<Object>();
  if (object == nullptr) return nullptr;
  for (const auto& [name, value] : std::views::reverse(*object)) {
    if (name == key) return &value;
  }
  return nullptr;
}

void Json::set(std::string_view key, Json value) {
  std::string name(key);
  erase(name);
  std::get<Object>(value_).emplace_back(std::move(name), std::move(value));
}

void Json::erase(std::string_view key) {
  const std::string name(key);  // The key may be a member's own, which erasing overwrites.
  std::erase_if(std::get<Object>(value_), [&](const auto& member) { return member.first == name; });
}

std::string Json::dump(int indent) const {
  std::string text;
  dump_into(text, indent, 0);
  return text;
}

void Json::dump_into(std::string& text, int indent, int depth) const {
  const auto new_line = [&](int level) {
    if (indent > 0) text.append(1, '\n').append(static_cast<size_t>(indent) * level, ' ');
  };
  const auto dump_list = [&](char open, const auto& items, char close, const auto& dump_item) {
    text += open;
    for (const auto& item : items) {
      if (&item != items.data()) text += ',';
      new_line(depth + 1);
      dump_item(item);
    }
    if (!items.empty()) new_line(depth);
    text += close;
  };
  if (const auto* array = get<Array>()) {
    dump_list('[', *array, ']', [&](const Json& item) { item.dump_into(text, indent, depth + 1); });
  } else if (const auto* object = get<Object>()) {
    dump_list('{', *object, '}', [&](const auto& member) {
      text += quote(member.first) + (indent > 0 ? ": " : ":");
      member.second.dump_into(text, indent, depth + 1);
    });
  } else if (const auto* string = get<std::string>()) {
    text += quote(*string);
  } else if (const auto* real = get<Real>()) {
    text += real->spelling;
  } else if (const auto* integer = get<int64_t>()) {
    text += std::to_string(*integer);
  } else if (const auto* flag = get<bool>()) {
    text += *flag ? "true" : "false";
  } else {
    text += "null";
  }
}

Json parse_json(std::string_view text, JsonSyntax syntax, const std::string& file, int64_t first_line) {
  const std::string strict = syntax == JsonSyntax::kLenient ? to_strict(text) : "";
  if (syntax == JsonSyntax::kLenient) text = strict;
  return Builder(text, file, first_line).parse();
}

Json parse_json_members(std::string_view text, const std::string& file, const MemberSink& sink) {
  return Builder(text, file, 1, sink).parse();
}

}  // namespace tare
