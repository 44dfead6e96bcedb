#pragma once

#include <ranges>
#include <string_view>

namespace tare {

// Yields the text's lines one at a time, since a list of them all could take 16 times the size of a file.
inline auto lines_of(std::string_view text) {
  return std::views::split(text, '\n') |
         std::views::transform([](const auto& line) { return std::string_view(line.begin(), line.end()); });
}

}  // namespace tare
