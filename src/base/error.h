#pragma once

#include <source_location>
#include <string>
#include <string_view>

#include "tare/error.h"  // IWYU pragma: export

namespace tare {

// Users' text made safe for one line of a terminal: control characters are escaped and the middle of a long text
// is left out.
std::string printable(std::string_view text, size_t max_bytes = 400);

// For tare's own bugs, never for input. Throws std::logic_error.
void expect(bool condition, std::source_location where = std::source_location::current());

}  // namespace tare
