#include "base/sizes.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

// Returns 0 for an unknown unit.
double bytes_per(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  const bool binary = unit.substr(1) == "i";
  if (prefix == std::string_view::npos || (unit.size() > 1 && !binary)) return 0;
  return std::pow(binary ? 1024 : 1000, prefix + 1);
}

}  // namespace

int64_t parse_size(std::string_view text, std::string_view option) {
  const std::string size = lower_case(trim(text));
  double number = 0;
  const auto parsed = std::from_chars(size.data(), size.data() + size.size(), number, std::chars_format::fixed);
  const double bytes = number * bytes_per(trim(parsed.ptr));
  if (bytes >= 1 && bytes < 1e18) return std::llround(bytes);
  throw Error({.place = std::string(option),
               .cause = fmt::format("\"{}\" is not a size", text),
               .remedy = "write a positive number and a unit, such as 500M, 2G or 3GiB"});
}

std::string format_size(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"kB", "MB", "GB", "TB", "PB", "EB"};
  double value = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; value >= 999.5; ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value < 99.95 ? 1 : 0, kUnits.at(unit));
}

std::string format_duration(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", std::ceil(seconds));
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace tare
