#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace tare {

// A PCRE2 pattern over valid UTF-8. Classes may nest and intersect, as in [a-z&&[^aeiou]], and ^ and $ match at each
// line. Several threads may use one at once.
class Regex {
 public:
  // `file` is named if the pattern is bad, or later proves too costly on a text.
  explicit Regex(std::string_view pattern, std::string file = "");
  static Regex literal(std::string_view text);
  static bool is_valid(std::string_view pattern);

  bool matches(std::string_view text) const;  // The match may be anywhere in the text.

  // Visits the matches and the gaps between them in order. A match may be empty, but not directly after another.
  using Visitor = std::function<void(std::string_view part, bool is_match)>;
  void partition(std::string_view text, const Visitor& visit) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tare
