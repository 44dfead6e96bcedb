#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>

namespace tare {

// Returns the time of the fastest of several runs, in seconds, after one run to warm up.
inline double best_seconds(int runs, const std::function<void()>& work) {
  work();
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace tare
