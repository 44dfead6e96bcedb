#pragma once

#include <initializer_list>
#include <string>
#include "base/file.h"

namespace tare {

// Returns the first of these variables that is set and not empty, or else "".
std::string environment_variable(std::initializer_list<const char*> names);

// Returns the folder of tare's caches. It throws if the environment names none.
Path cache_folder();

}  // namespace tare
