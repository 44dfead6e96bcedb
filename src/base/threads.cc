#include "base/threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <mutex>

#include "base/sizes.h"

namespace tare {

int thread_count() { return omp_get_max_threads(); }

ThreadLimit::ThreadLimit(int threads) : previous_(thread_count()) {
  if (threads > 0) omp_set_num_threads(threads);
}

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t ranges = divide_up(count, grain);
  if (ranges == 1) return body(0, count);
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed_range = ranges;
#pragma omp parallel for schedule(guided)
  for (int64_t range = 0; range < ranges; ++range) {
    try {
      body(range * grain, std::min(count, (range + 1) * grain));
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (range < failed_range) {
        failed_range = range;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tare
