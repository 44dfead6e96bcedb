#include "base/nearest.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strings.h"

namespace tare {
namespace {

constexpr size_t kLongestCompared = 200;

size_t edit_distance(std::string_view first, std::string_view second) {
  std::vector<size_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : first) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = std::exchange(diagonal, row[i]) + (c == second[i - 1] ? 0 : 1);
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view name, const std::vector<std::string>& names, const std::string& otherwise) {
  const std::string wanted = lower_case(name.substr(0, kLongestCompared));
  size_t least = (wanted.size() < 4 ? 1 : wanted.size() / 2) + 1;
  const std::string* nearest = nullptr;
  for (const std::string& other : names) {
    const size_t distance = edit_distance(wanted, lower_case(std::string_view(other).substr(0, kLongestCompared)));
    if (distance >= least) continue;
    least = distance;
    nearest = &other;
  }
  return nearest != nullptr ? fmt::format("did you mean \"{}\"?", *nearest) : otherwise;
}

}  // namespace tare
