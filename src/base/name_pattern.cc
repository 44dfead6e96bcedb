#include "base/name_pattern.h"

#include <algorithm>
#include <charconv>

namespace tare {

NamePattern::NamePattern(std::string_view name) {
  while (!name.empty()) {
    const std::string_view part = name.substr(0, name.find_first_of("./"));
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
    const bool is_number = error == std::errc() && end == part.data() + part.size();
    if (is_number && layer < 0) layer = number;
    text += is_number ? "*" : part;
    text += name.substr(part.size(), 1);
    name.remove_prefix(std::min(part.size() + 1, name.size()));
  }
}

}  // namespace tare
