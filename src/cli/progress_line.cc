#include "cli/progress_line.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <string>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

std::string time_left(double seconds) { return seconds < 0 ? "" : fmt::format(", {} left", format_duration(seconds)); }

}  // namespace

ProgressLine::ProgressLine() : terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressLine::show(const ProgressUpdate& update) {
  using namespace std::chrono_literals;
  if (update.fraction >= 1) {
    clear();
    return;
  }
  if (Clock::now() - last_shown_ < (terminal_ ? 100ms : 5000ms)) return;
  last_shown_ = Clock::now();
  const std::string line = fmt::format("{}: {:.0f}%{}", printable(update.task, 52), std::floor(100 * update.fraction),
                                       time_left(update.seconds_left));
  std::fputs((terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
  visible_ = terminal_;
}

void ProgressLine::clear() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
  visible_ = false;
}

}  // namespace tare
