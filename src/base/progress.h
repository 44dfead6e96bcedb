#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "tare/progress.h"  // IWYU pragma: export

namespace tare {

// One task's progress, in any unit that is proportional to time. The sink may be empty.
class Progress {
 public:
  // `done` is work from an earlier run, which says nothing about the speed.
  Progress(ProgressSink sink, std::string task, double total, double done = 0);

  void advance(double amount);
  void finish();

 private:
  ProgressSink sink_;
  std::string task_;
  double total_;
  double done_before_;
  double done_now_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Repeats the latest update on request, so that a sink can end a job during work that reports no progress.
class Heartbeat {
 public:
  explicit Heartbeat(ProgressSink sink) : sink_(std::move(sink)) {}

  ProgressSink sink();  // The result is valid while this object is.
  void beat() const;

 private:
  ProgressSink sink_;
  std::string task_;
  ProgressUpdate latest_{.fraction = 1};
};

}  // namespace tare
