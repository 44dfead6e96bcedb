// Finds the few of a long list of exclusions that can concern a module. Such a list names modules layer by layer, so
// its entries are filed under the number that they spell out.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tare {

class EntryIndex {
 public:
  // Each is a name, a glob, or "re:" and a regular expression.
  explicit EntryIndex(std::span<const std::string> entries);

  // In the list's order: those that may match the name or hold it, by any engine's rule.
  std::vector<size_t> candidates(std::string_view name) const;

 private:
  std::unordered_map<std::string, std::vector<size_t>> by_number_;
  std::vector<size_t> others_;
};

}  // namespace tare
