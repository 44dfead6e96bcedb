#include "io/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <unordered_map>

#include "base/error.h"

namespace tare {
namespace {

// Two bytes of text can make a value of 40, so a limit on the file's size alone would allow many gigabytes.
constexpr int64_t kMaxValues = 10'000'000;

size_t string_length(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Returns npos for a comment that never ends.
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

// The parser would make a double of an integer beyond 64 bits, such as transformers' usual model_max_length.
bool is_long_integer(std::string_view word) {
  if (word.starts_with('-')) word.remove_prefix(1);
  return word.size() >= 19 && word.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_bare_number(std::string_view word) {
  return is_long_integer(word) || (!word.empty() && bare_number_length(word) == word.size());
}

bool starts_with_colon(std::string_view text) {
  const size_t next = text.find_first_not_of(" \t\r\n");
  return next != std::string_view::npos && text[next] == ':';
}

// Rewrites lenient JSON as strict JSON. Line breaks are kept, so that errors name the right line.
std::string to_strict(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  size_t comma = std::string::npos;  // Where the last token is, if it is a comma after an item.
  char previous = 0;
  int64_t bare_numbers = 0;  // Each lengthens the text, and the parser reads no further than its limit.
  while (!text.empty() && bare_numbers <= kMaxValues) {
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
      if (const size_t bare = bare_number_length(text); bare > 0 && !starts_with_colon(text.substr(bare))) {
        length = bare;
        ++bare_numbers;
        strict += fmt::format(R"("{}{}")", kBareNumber, text.substr(0, length));
      } else {
        if (c == '"') length = string_length(text);
        strict += text.substr(0, length);
      }
    }
    text.remove_prefix(length);
  }
  return strict;
}

// Builds values under the limits. nlohmann's own builder searches an ordered object for each key that it adds, which
// would take minutes for a vocabulary.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, const std::string& file, int64_t first_line, MemberSink sink = nullptr)
      : text_(text), file_(file), first_line_(first_line), sink_(std::move(sink)) {}

  Json parse() {
    // The parser would take a zero byte for the end, and pass over what follows.
    if (const size_t zero = text_.find('\0'); zero != std::string_view::npos) fail_at(zero, "it holds a zero byte");
    Json::sax_parse(text_, this);
    return std::move(root_);
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add(static_cast<int64_t>(value)) : add(value);
  }
  bool number_float(double value, const std::string& spelling) override {
    return is_long_integer(spelling) ? add(std::string(kBareNumber) + spelling) : add(value);
  }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool end_array() override { return add(close().values); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    auto [keys, values] = close();
    JsonObject object;
    object.reserve(keys.size());
    std::unordered_map<std::string_view, size_t> places;  // A small object is searched instead, which is faster.
    for (size_t i = 0; i < keys.size(); ++i) {
      const size_t place = keys.size() > 16 ? places.emplace(keys[i], object.size()).first->second
                                            : static_cast<size_t>(object.find(keys[i]) - object.begin());
      if (place == object.size()) object.emplace_back(keys[i], nullptr);
      object.data()[place].second = std::move(values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& error) override {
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
  struct Container {
    std::vector<std::string> keys;  // An array has none.
    JsonArray values;
  };

  bool add(Json value) {
    if (++values_ > kMaxValues) {
      throw Error({.file = file_,
                   .cause = fmt::format("its JSON has more than the limit of {} values", kMaxValues),
                   .remedy = "check that it is the right file"});
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto& [keys, values] = open_.back(); sink_ && open_.size() == 1 && !keys.empty()) {
      sink_(std::move(keys.back()), std::move(value));
      keys.pop_back();
    } else {
      values.push_back(std::move(value));
    }
    return true;
  }

  bool open() {
    if (open_.size() == kMaxJsonDepth) {
      throw Error({.file = file_,
                   .cause = fmt::format("its JSON is nested deeper than the limit of {} levels", kMaxJsonDepth),
                   .remedy = "check that it is the right file"});
    }
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view text_;
  const std::string& file_;
  int64_t first_line_;
  MemberSink sink_;
  int64_t values_ = 0;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, JsonSyntax syntax, const std::string& file, int64_t first_line) {
  if (syntax == JsonSyntax::kLenient) return Builder(to_strict(text), file, first_line).parse();
  return Builder(text, file, first_line).parse();
}

Json parse_json_members(std::string_view text, const std::string& file, const MemberSink& sink) {
  return Builder(text, file, 1, sink).parse();
}

std::string dump_json(const Json& value, int indent) {
  std::string text = value.dump(indent > 0 ? indent : -1, ' ', false, Json::error_handler_t::replace);
  const std::string mark = fmt::format("\"{}", kBareNumber);
  if (text.find(mark) == std::string::npos) return text;
  std::string bare;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view token = rest.substr(0, rest[0] == '"' ? string_length(rest) : 1);
    const std::string_view word =
        token.starts_with(mark) ? token.substr(mark.size(), token.size() - mark.size() - 1) : "";
    bare += is_bare_number(word) ? word : token;
    rest.remove_prefix(token.size());
  }
  return bare;
}

const Json* find_member(const Json& value, std::string_view key) {
  const auto member = value.find(key);
  return member != value.end() ? &*member : nullptr;
}

std::optional<double> bare_number(const Json& value) {
  const Json* wrapped = find_member(value, "__float__");
  const auto* text = (wrapped != nullptr ? *wrapped : value).get_ptr<const std::string*>();
  const std::string_view prefix = wrapped != nullptr ? "" : kBareNumber;
  if (text == nullptr || !text->starts_with(prefix)) return std::nullopt;
  const std::string word = text->substr(prefix.size());
  return is_bare_number(word) ? std::optional(std::strtod(word.c_str(), nullptr)) : std::nullopt;
}

}  // namespace tare
