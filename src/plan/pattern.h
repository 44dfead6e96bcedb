// Selects modules by name, as --exclude, recipes and the lists in config files do.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/regex.h"

namespace tare {

// Returns a tensor's name without any ".weight".
inline std::string module_of(const std::string& tensor) {
  return tensor.ends_with(".weight") ? tensor.substr(0, tensor.rfind('.')) : tensor;
}

// A module's name, and what it would be outside a multimodal wrapper.
struct ModuleName {
  ModuleName(std::string name);
  ModuleName(const char* name) : ModuleName(std::string(name)) {}

  std::string full;
  std::string unwrapped;
};

// A plain name or a glob (*, ?, [a-z]) matches any run of whole dotted parts, so it also selects everything below a
// module. After "re:" comes a regular expression for the start of the name. A multimodal wrapper's prefix is optional.
class Pattern {
 public:
  explicit Pattern(std::string text);

  const std::string& text() const { return text_; }
  bool matches(const ModuleName& module) const;

 private:
  friend class PatternIndex;

  bool matches_name(const std::string& module) const;

  std::string text_;
  std::optional<Regex> regex_;
  std::string glob_;     // It is matched against the name with a dot on each side.
  std::string literal_;  // A piece of the glob that every match holds, to rule most names out quickly.
};

// Finds the few of many patterns that may match a name, since a mixed checkpoint has one for each linear.
class PatternIndex {
 public:
  void add(const Pattern& pattern, size_t id);
  std::vector<size_t> candidates(const ModuleName& module) const;

 private:
  std::unordered_multimap<std::string_view, size_t> plain_;  // The keys point into the patterns.
  std::vector<size_t> others_;
};

}  // namespace tare
