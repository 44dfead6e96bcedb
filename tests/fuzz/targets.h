#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tare {

// A parser, and what is done with its result. It may throw an Error; anything else is a fault.
struct FuzzTarget {
  std::string_view name;  // Also that of its folder of seeds.
  void (*run)(const std::string& input);
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace tare
