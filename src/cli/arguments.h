#pragma once

#include <functional>
#include <string>

#include "tare/tare.h"

namespace tare {

using TextSink = std::function<void(std::string_view)>;

struct Invocation {
  // Empty if only `text` is to be printed, as for --help.
  std::function<Report(const ProgressSink&, const WarningSink&, const TextSink&)> run;
  std::string text;
  bool streams = false;      // Its result is the text that it sends to the sink.
  bool shares_work = false;  // Among the ranks of MPI, if it was started as one.
  bool json = false;
  bool quiet = false;
};

// Wrong usage is an Error.
Invocation parse_arguments(int count, char** arguments);

}  // namespace tare
