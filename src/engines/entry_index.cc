#include "engines/entry_index.h"

#include <algorithm>

namespace tare {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string_view digits_at(std::string_view text, size_t first) {
  text.remove_prefix(first);
  return text.substr(0, text.find_first_not_of(kDigits));
}

// Digits that follow a dot in every name that the entry matches; empty if none are sure to.
std::string_view required_number(std::string_view entry) {
  const bool expression = entry.starts_with("re:");
  if (expression && entry.find('|') != std::string_view::npos) return {};
  const std::string_view dot = expression ? "\\." : ".";
  const std::string_view literal = entry.substr(0, entry.find_first_of(expression ? "([" : "[\\"));
  for (size_t at = literal.find(dot); at != std::string_view::npos; at = literal.find(dot, at + 1)) {
    const std::string_view number = digits_at(literal, at + dot.size());
    if (number.empty()) continue;
    const bool optional = expression && literal.substr(at + dot.size() + number.size()).find_first_of("?*{") == 0;
    return optional ? std::string_view() : number;
  }
  return {};
}

}  // namespace

EntryIndex::EntryIndex(std::span<const std::string> entries) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const std::string_view number = required_number(entries[i]);
    (number.empty() ? others_ : by_number_[std::string(number)]).push_back(i);
  }
}

// As a substring or before a wildcard, "layers.1" also matches layer 12.
std::vector<size_t> EntryIndex::candidates(std::string_view name) const {
  std::vector<size_t> found = others_;
  for (size_t at = name.find('.'); at != std::string_view::npos; at = name.find('.', at + 1)) {
    for (std::string number(digits_at(name, at + 1)); !number.empty(); number.pop_back()) {
      const auto filed = by_number_.find(number);
      if (filed != by_number_.end()) found.insert(found.end(), filed->second.begin(), filed->second.end());
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace tare
