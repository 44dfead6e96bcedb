#pragma once

#include <string_view>

namespace tare {

std::string_view version();

}  // namespace tare
