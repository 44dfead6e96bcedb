#pragma once

#include <functional>
#include <source_location>
#include <string>
#include <string_view>

#include "tare/error.h"  // IWYU pragma: export

namespace tare {

// Users' text made safe for one line of a terminal: control characters are escaped and the middle of a long text
// is left out.
std::string printable(std::string_view text, size_t max_bytes = 400);

// Is told of a fault, and may return so that others can be found too.
using Complain = std::function<void(const Problem&)>;
[[noreturn]] inline void throw_error(const Problem& problem) { throw Error(problem); }

// For tare's own bugs, never for input. Throws std::logic_error.
void expect(bool condition, std::source_location where = std::source_location::current());

}  // namespace tare
