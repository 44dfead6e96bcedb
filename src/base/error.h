// Helpers for building and reporting an Error, which tare/error.h defines.
#pragma once

#include <functional>
#include <source_location>
#include <string>
#include <string_view>

#include "tare/error.h"  // IWYU pragma: export

namespace tare {

// Makes a user's text safe for one line of a terminal: control characters are escaped, and the middle of a long text is
// left out.
std::string printable(std::string_view text, size_t max_bytes = 400);

// A callback for a problem. It may throw, or return so that further problems can be found.
using Complain = std::function<void(const Problem&)>;
[[noreturn]] inline void throw_error(const Problem& problem) { throw Error(problem); }

// Asserts against tare's own bugs, never against bad input. It throws std::logic_error.
void expect(bool condition, std::source_location where = std::source_location::current());

}  // namespace tare
