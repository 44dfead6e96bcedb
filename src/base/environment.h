#pragma once

#include <initializer_list>
#include <string>

namespace tare {

// Returns the first of these variables that is set and not empty, or else "".
std::string environment_variable(std::initializer_list<const char*> names);

}  // namespace tare
