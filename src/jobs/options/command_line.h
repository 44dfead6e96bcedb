// The command that repeats a run. It is made from the options, since a caller of the API has no arguments.
#pragma once

#include <string>

#include "tare/tare.h"

namespace tare {

// Call these while the job's Resources live: they give the thread count in force, on which the bytes depend.
std::string command_line(const QuantizeOptions& options);
std::string command_line(const CompareOptions& options);
std::string command_line(const EvaluateOptions& options);
std::string command_line(const BuildOptions& options);

// This command is for a job that is yet to run, perhaps on another machine, so it has a thread count only if the
// options do.
std::string advised_command(const QuantizeOptions& options);

}  // namespace tare
