#pragma once

#include "tare/tare.h"

namespace tare {

// Has a chat take the user's turns from standard input: all of it for --prompt -, or a line for each without --prompt.
void read_turns_from_input(GenerateOptions& options);

}  // namespace tare
