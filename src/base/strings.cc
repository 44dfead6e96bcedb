#include "base/strings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tare {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string comma_list(const std::vector<std::string>& items) { return fmt::format("{}", fmt::join(items, ", ")); }

std::string some_of(const std::vector<std::string>& items) {
  constexpr size_t kShown = 3;
  if (items.size() <= kShown) return comma_list(items);
  return fmt::format("{} and {} more", comma_list({items.begin(), items.begin() + kShown}), items.size() - kShown);
}

}  // namespace tare
