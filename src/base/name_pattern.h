#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tare {

// A tensor's name with * for each part that is a number. The first of those numbers is taken as its layer.
struct NamePattern {
  explicit NamePattern(std::string_view name);

  std::string text;
  int64_t layer = -1;
};

}  // namespace tare
