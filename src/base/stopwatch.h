#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>

namespace tare {

inline double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Returns the time of the fastest of several runs, in seconds, after one run to warm up.
inline double best_seconds(int runs, const std::function<void()>& work) {
  work();
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) best = std::min(best, seconds_of(work));
  return best;
}

}  // namespace tare
