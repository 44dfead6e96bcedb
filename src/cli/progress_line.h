#pragma once

#include <chrono>

#include "tare/progress.h"

namespace tare {

// Shows progress on standard error: one line that is rewritten on a terminal, and a line now and then in a log.
class ProgressLine {
 public:
  ProgressLine();

  void show(const ProgressUpdate& update);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_;
  bool visible_ = false;
  Clock::time_point last_shown_ = Clock::now();
};

}  // namespace tare
