// Quotes users' text for the commands that reports print.
#pragma once

#include <string>
#include <string_view>

namespace tare {

// The result is one word for bash, on one line.
std::string shell_word(std::string_view text);
// The result also cannot be taken for a flag.
std::string shell_path(const std::string& path);

}  // namespace tare
