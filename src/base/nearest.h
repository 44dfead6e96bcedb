#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tare {

// Returns the remedy for a name that is not among `names`: "did you mean" the nearest one, or else `otherwise`.
std::string suggest(std::string_view name, const std::vector<std::string>& names, const std::string& otherwise);

}  // namespace tare
