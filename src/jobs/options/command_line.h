// The command that repeats a run. It is made from the options, since a caller of the API has no arguments.
#pragma once

#include <string>

#include "tare/tare.h"

namespace tare {

std::string command_line(const QuantizeOptions& options);
std::string command_line(const CompareOptions& options);
std::string command_line(const EvaluateOptions& options);
std::string command_line(const BuildOptions& options);

}  // namespace tare
