#include "plan/pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

std::string longest_literal(std::string_view glob) {
  glob = glob.substr(0, glob.find_first_of("?[\\"));
  std::string_view longest;
  for (const std::string_view piece : split(glob, '*')) {
    if (piece.size() > longest.size()) longest = piece;
  }
  return std::string(longest);
}

}  // namespace

ModuleName::ModuleName(std::string name) : full(std::move(name)), unwrapped(full) {
  constexpr std::string_view kWrapper = "language_model.";
  if (full.starts_with(kWrapper)) unwrapped.erase(0, kWrapper.size());
  if (full.starts_with("model.language_model.")) unwrapped.erase(std::string_view("model.").size(), kWrapper.size());
}

Pattern::Pattern(std::string text) : text_(std::move(text)) {
  std::string_view name = trim(text_);
  if (name.starts_with("re:")) {
    name.remove_prefix(3);
    const std::string anchored = fmt::format("^(?:{})", name);
    if (!Regex::is_valid(name) || !Regex::is_valid(anchored)) {
      throw Error({.place = text_, .cause = "it is not a valid regular expression", .remedy = "correct the pattern"});
    }
    regex_.emplace(anchored);
    return;
  }
  for (const std::string_view ending : {".weight", "."}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  if (name.starts_with('.')) name.remove_prefix(1);
  const std::string unwrapped = ModuleName(std::string(name)).unwrapped;
  glob_ = fmt::format("*.{}.*", unwrapped);
  literal_ = longest_literal(unwrapped);
}

bool Pattern::matches(const ModuleName& module) const {
  return matches_name(module.full) || (module.unwrapped.size() != module.full.size() && matches_name(module.unwrapped));
}

bool Pattern::matches_name(const std::string& module) const {
  if (regex_) return regex_->matches(module);
  return module.find(literal_) != std::string::npos && ::fnmatch(glob_.c_str(), ("." + module + ".").c_str(), 0) == 0;
}

void PatternIndex::add(const Pattern& pattern, size_t id) {
  constexpr size_t kAroundName = std::string_view("*..*").size();
  if (!pattern.regex_ && pattern.glob_.size() == pattern.literal_.size() + kAroundName) {
    plain_.emplace(pattern.literal_, id);
  } else {
    others_.push_back(id);
  }
}

std::vector<size_t> PatternIndex::candidates(const ModuleName& module) const {
  std::vector<size_t> ids = others_;
  const auto add_runs = [&](std::string_view name) {
    const std::vector<std::string_view> parts = split(name, '.');
    for (auto first = parts.begin(); first != parts.end(); ++first) {
      for (auto last = first; last != parts.end(); ++last) {
        const auto [begin, end] = plain_.equal_range({first->begin(), last->end()});
        for (auto entry = begin; entry != end; ++entry) ids.push_back(entry->second);
      }
    }
  };
  if (plain_.empty()) return ids;
  add_runs(module.full);
  if (module.unwrapped != module.full) add_runs(module.unwrapped);
  return ids;
}

}  // namespace tare
