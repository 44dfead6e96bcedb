#pragma once

#include <string_view>

namespace tare {

// Of the library, such as "0.1.0".
std::string_view version();

}  // namespace tare
