#include "base/strings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

namespace tare {
namespace {

// Returns the first number that starts a dotted part and does not run on into letters, or else an empty view at the
// end.
std::string_view first_number(std::string_view name) {
  constexpr size_t kMostDigits = 9;
  for (const std::string_view part : split(name, '.')) {
    const std::string_view digits = part.substr(0, part.find_first_not_of("0123456789"));
    const bool ends =
        digits.size() == part.size() || std::string_view("*\\$(").find(part[digits.size()]) != std::string_view::npos;
    if (!digits.empty() && ends && digits.size() <= kMostDigits && (digits[0] != '0' || digits.size() == 1)) {
      return digits;
    }
  }
  return name.substr(name.size());
}

std::string as_ranges(const std::set<int64_t>& numbers) {
  std::vector<std::string> runs;
  for (const int64_t first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int64_t last = first;
    while (numbers.contains(last + 1)) ++last;
    runs.push_back(last == first ? std::to_string(first) : fmt::format("{}..{}", first, last));
  }
  const std::string text = fmt::format("{}", fmt::join(runs, ","));
  return numbers.size() > 1 ? "{" + text + "}" : text;
}

}  // namespace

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

bool add_once(std::vector<std::string>& items, const std::string& item) {
  if (contains(items, item)) return false;
  items.push_back(item);
  return true;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string comma_list(const std::vector<std::string>& items) { return fmt::format("{}", fmt::join(items, ", ")); }

std::string some_of(const std::vector<std::string>& items) {
  constexpr size_t kShown = 3;
  if (items.size() <= kShown) return comma_list(items);
  return fmt::format("{} and {} more", comma_list({items.begin(), items.begin() + kShown}), items.size() - kShown);
}

std::vector<std::string> compact_names(const std::vector<std::string>& names) {
  using Stem = std::pair<std::string_view, std::string_view>;  // What is before the number, and after it.
  std::vector<Stem> stems;
  std::map<Stem, std::set<int64_t>> numbers;
  for (const std::string_view name : names) {
    const std::string_view number = first_number(name);
    const auto at = static_cast<size_t>(number.begin() - name.begin());
    const auto [entry, added] = numbers.try_emplace({name.substr(0, at), name.substr(at + number.size())});
    if (added) stems.push_back(entry->first);
    if (!number.empty()) entry->second.insert(std::stoll(std::string(number)));
  }
  return mapped(stems, [&](const Stem& stem) {
    return fmt::format("{}{}{}", stem.first, as_ranges(numbers[stem]), stem.second);
  });
}

}  // namespace tare
