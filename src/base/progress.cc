#include "base/progress.h"

#include <algorithm>

#include "base/threads.h"

namespace tare {

Progress::Progress(ProgressSink sink, std::string task, double total, double done)
    : sink_(std::move(sink)), task_(std::move(task)), total_(total), done_before_(done) {
  advance(0);
}

void Progress::advance(double amount) {
  done_now_ += amount;
  if (!sink_) return;
  constexpr double kAlmostDone = 0.999;
  const double done = done_before_ + done_now_;
  const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  sink_({.task = task_,
         .fraction = total_ > 0 ? std::min(done / total_, kAlmostDone) : 0,
         .seconds_left = done_now_ > 0 ? std::max(0.0, total_ - done) * elapsed / done_now_ : -1});
}

void Progress::finish() {
  if (sink_) sink_({.task = task_, .fraction = 1, .seconds_left = 0});
}

ProgressSink Heartbeat::sink() {
  if (!sink_) return nullptr;
  return [this](const ProgressUpdate& update) {
    task_ = update.task;
    latest_ = {task_, update.fraction, update.seconds_left};
    sink_(update);
  };
}

void Heartbeat::beat() const {
  if (!is_in_job() && latest_.fraction < 1) sink_(latest_);
}

}  // namespace tare
