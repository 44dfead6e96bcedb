#include "base/threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <mutex>

#include "base/control_groups.h"
#include "base/environment.h"
#include "base/sizes.h"
#include "base/stopwatch.h"

namespace tare {
namespace {

thread_local std::function<void(const std::vector<double>&)> task_times_sink;

void run_timed(int64_t count, const std::function<void(int64_t)>& task) {
  const ThreadLimit one(1);
  std::vector<double> seconds(count);
  for (int64_t index = 0; index < count; ++index) seconds[index] = seconds_of([&] { task(index); });
  task_times_sink(seconds);
}

}  // namespace

int thread_count() { return omp_get_max_threads(); }

int usual_thread_count() {
  if (!environment_variable({"OMP_NUM_THREADS"}).empty()) return thread_count();
  static const int64_t kQuota = container_limits().cores;
  return static_cast<int>(std::min<int64_t>(thread_count(), kQuota));
}

ThreadLimit::ThreadLimit(int threads) : previous_(thread_count()) {
  if (threads > 0) omp_set_num_threads(threads);
}

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (thread_count() == 1 || count == 0) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  if (task_times_sink) return run_timed(count, task);
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed = count;
#pragma omp parallel
  {
    omp_set_num_threads(1);  // It lasts until the region ends.
#pragma omp for schedule(guided) nowait
    for (int64_t index = 0; index < count; ++index) {
      try {
        task(index);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (index < failed) {
          failed = index;
          failure = std::current_exception();
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void time_tasks(std::function<void(const std::vector<double>&)> sink) { task_times_sink = std::move(sink); }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t ranges = divide_up(count, grain);
  if (ranges == 1) return body(0, count);
  parallel_tasks(ranges, [&](int64_t range) { body(range * grain, std::min(count, (range + 1) * grain)); });
}

}  // namespace tare
