#include <fmt/format.h>

#include <cctype>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"
#include "text/unsupported.h"

namespace tare {
namespace {

constexpr size_t kLongestPattern = 16 * kKiB;

constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Superscripts and fractions, which Oniguruma's \w takes only outside a class.
constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

class Translator {
 public:
  explicit Translator(const Field& field) : field_(field), rest_(field.string()) {}

  std::string translate() {
    if (take("(?i)")) {
      pcre_ = "(?i)";
      groups_.back().ignores_case = true;
    }
    while (!rest_.empty()) {
      if (class_depth_ > 0) {
        step_in_class();
      } else {
        step();
      }
    }
    return pcre_;
  }

 private:
  struct Group {
    size_t start = 0;  // In pcre_.
    bool ignores_case = false;
  };

  [[noreturn]] void refuse(std::string_view construct) const {
    refuse_unsupported(field_, fmt::format("`{}` in a pattern", printable(construct, 40)));
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view take_bytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_character() { return take_bytes(first_character(rest_).size()); }

  std::string_view take_braces() {
    const size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) refuse(rest_);
    return take_bytes(close + 1).substr(1, close - 1);
  }

  void step() {
    if (rest_[0] == '(') return open_group();
    if (const size_t length = interval_length(); length > 0) return repeat(take_bytes(length));
    if (rest_[0] == ')' && groups_.size() > 1) {
      atom_ = groups_.back().start;
      groups_.pop_back();
    } else if (rest_[0] != '*' && rest_[0] != '+' && rest_[0] != '?') {
      atom_ = pcre_.size();
    }
    if (take("[")) return open_class();
    if (take("\\")) return escape();
    if (rest_[0] == '{') pcre_ += '\\';
    pcre_ += take_character();
  }

  void step_in_class() {
    if (rest_.starts_with("[:")) refuse(rest_.substr(0, rest_.find(']')));
    if (take("[")) return open_class();
    if (take("\\")) return escape();
    if (rest_[0] == ']') --class_depth_;
    // Doubled, these are operators to PCRE2 alone.
    if (rest_[0] == '|' || rest_[0] == '~') pcre_ += '\\';
    if (rest_.starts_with("--")) refuse("--");
    pcre_ += take_character();
  }

  void open_class() {
    ++class_depth_;
    pcre_ += take("^") ? "[^" : "[";
    if (take("]")) pcre_ += "\\]";
  }

  void open_group() {
    groups_.push_back({pcre_.size(), groups_.back().ignores_case || rest_.starts_with("(?i:")});
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (!take(opening)) continue;
      pcre_ += opening;
      return;
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      refuse(rest_.substr(0, 2 + first_character(rest_.substr(2)).size()));
    }
    pcre_ += take_character();
  }

  size_t interval_length() const {
    if (rest_[0] != '{') return 0;
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    return close != std::string_view::npos && close > 1 && rest_[close] == '}' ? close + 1 : 0;
  }

  // To Oniguruma x{1,3}+ is not possessive and x{3}? is not lazy: the second sign repeats all before it.
  void repeat(std::string_view interval) {
    pcre_ += interval;
    const bool exact = interval.find(',') == std::string_view::npos;
    if (rest_.starts_with('+') || (exact && rest_.starts_with('?'))) pcre_.insert(atom_, "(?:").append(")");
  }

  void escape() {
    const std::string_view name = take_character();
    if (name.empty()) refuse("\\");
    const std::string word = fmt::format("{}{}", kWord, class_depth_ > 0 ? "" : kLatin1Numbers);
    switch (name[0]) {
      case 'p':
      case 'P':
        return property(name[0] == 'P');
      case 's':  // PCRE2's own \s also takes U+180E.
      case 'S':
        pcre_ += name == "s" ? R"(\p{White_Space})" : R"(\P{White_Space})";
        return;
      case 'w':
      case 'W':
        pcre_ += fmt::format("[{}{}]", name == "W" ? "^" : "", word);
        return;
      case 'b':
        pcre_ += class_depth_ > 0 ? "\\b" : fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", word);
        return;
      case 'h':
        pcre_ += "[0-9A-Fa-f]";
        return;
      case 'v':
        pcre_ += "\\x0B";
        return;
      case 'u':
        pcre_ += fmt::format("\\x{{{}}}", take_bytes(4));
        return;
      case 'x':
        return hexadecimal();
      default:
        constexpr std::string_view kAlike = "dDtnrfaeAzZ";
        if (std::isalnum(static_cast<unsigned char>(name[0])) != 0 && kAlike.find(name) == std::string_view::npos) {
          refuse(fmt::format("\\{}", name));
        }
        pcre_ += fmt::format("\\{}", name);
    }
  }

  void hexadecimal() {
    if (rest_.starts_with('{')) {
      pcre_ += fmt::format("\\x{{{}}}", take_braces());
      return;
    }
    // From \x80 on, Oniguruma means one byte of a character.
    const std::string_view digits = take_bytes(2);
    if (digits >= "8") refuse(fmt::format("\\x{}", digits));
    pcre_ += fmt::format("\\x{{{}}}", digits);
  }

  void property(bool negated) {
    std::string_view name = take_braces();
    if (name.starts_with('^')) {
      negated = !negated;
      name.remove_prefix(1);
    }
    // To PCRE2 a script's bare name also takes the punctuation that it shares with other scripts.
    const bool is_script = Regex::is_valid(fmt::format("\\p{{sc={}}}", name));
    const std::string set = fmt::format("\\{}{{{}{}}}", negated ? 'P' : 'p', is_script ? "sc=" : "", name);
    // Oniguruma ignores a property's case only inside a class.
    pcre_ += groups_.back().ignores_case && class_depth_ == 0 ? fmt::format("(?-i:{})", set) : set;
  }

  const Field& field_;
  std::string_view rest_;
  std::string pcre_;
  std::vector<Group> groups_{1};
  size_t atom_ = 0;  // Where in pcre_ the last thing that can be repeated starts.
  int class_depth_ = 0;
};

}  // namespace

Regex read_pattern(const Field& pattern) {
  const Field text = pattern["Regex"].or_else(pattern["String"]);
  if (text.string().size() > kLongestPattern) {
    refuse_unsupported(text, fmt::format("a pattern of more than {} bytes", kLongestPattern));
  }
  if (!pattern["Regex"].present()) return Regex::literal(text.string());
  return Regex(Translator(text).translate(), pattern.file());
}

}  // namespace tare
