#pragma once

#include <functional>
#include <string>

#include "tare/tare.h"

namespace tare {

struct Invocation {
  std::function<Report(const ProgressSink&)> run;  // Empty if only `text` is to be printed, as for --help.
  std::string text;
  bool json = false;
  bool quiet = false;
};

// Wrong usage is an Error.
Invocation parse_arguments(int count, char** arguments);

}  // namespace tare
