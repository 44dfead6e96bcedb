#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tare {

// The remedy for a name that is none of `names`: the one that was probably meant, or else `otherwise`.
std::string suggest(std::string_view name, const std::vector<std::string>& names, const std::string& otherwise);

}  // namespace tare
