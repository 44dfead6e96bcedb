// The errors for an option whose value is wrong.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tare {

[[noreturn]] void refuse_option(std::string_view option, const std::string& cause, const std::string& remedy);
// Zero stands for an option that was not given, and always passes.
void require_within(std::string_view option, int64_t value, int64_t least, int64_t most);
// `choices` is a comma-separated list. The remedy suggests the one nearest to `meant`, or else to the value.
[[noreturn]] void refuse_choice(std::string_view option, std::string_view value, const std::string& choices,
                                std::string_view meant = "");

}  // namespace tare
