#pragma once

#include <functional>
#include <string_view>

namespace tare {

struct ProgressUpdate {
  std::string_view task;
  double fraction = 0;      // From 0 to 1. A task that succeeds ends with exactly 1.
  double seconds_left = 0;  // Negative while unknown.
};

// Called on the thread that started the job. An exception from it ends the job.
using ProgressSink = std::function<void(const ProgressUpdate&)>;

}  // namespace tare
