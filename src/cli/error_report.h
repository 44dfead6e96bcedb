// An error as --json prints it.
#pragma once

#include <string>

#include "tare/error.h"

namespace tare {

// Whether --json is among arguments that may not parse.
bool asks_for_json(int count, char** arguments);

// One object. Bytes that are not UTF-8 become U+FFFD.
std::string error_json(const Problem& problem);

}  // namespace tare
