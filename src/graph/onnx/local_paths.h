// Keeps the folders of the machine that made a model out of the files that are handed on.
#pragma once

#include <string>
#include <string_view>

namespace tare {

// "data/images/" gives "images".
std::string last_component(const std::string& path);

// Each absolute path in the text, POSIX's or Windows', becomes its last component. Addresses on the web stay.
std::string without_folders(std::string_view text);

}  // namespace tare
