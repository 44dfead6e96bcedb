#include "base/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "base/control_groups.h"
#include "base/device.h"
#include "base/environment.h"
#include "base/sizes.h"

// Only LLVM's OpenMP, which conda-forge puts in place of GCC's, has this function.
extern "C" [[gnu::weak]] void kmp_set_blocktime(int milliseconds);

namespace tare {
namespace {

thread_local TaskTimer* task_timer = nullptr;
thread_local const std::atomic<int64_t>* unfinished_jobs = nullptr;

// No exception may leave an OpenMP region, so this keeps the one with the lowest index.
class Failure {
 public:
  void attempt(int64_t index, const std::function<void(int64_t)>& work) {
    if (index > failed_) return;
    try {
      work(index);
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (index > failed_) return;
      failed_ = index;
      exception_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::mutex mutex_;
  std::atomic<int64_t> failed_ = INT64_MAX;
  std::exception_ptr exception_;
};

// The threads that have run out of jobs wait at the end of their region, where they take up OpenMP tasks.
void share_with_idle_threads(int64_t count, int64_t helpers, const std::function<void(int64_t)>& task) {
  Failure failure;
  std::atomic<int64_t> next = 0;
  const auto help = [&] {
    const ThreadLimit one(1);
    for (int64_t index = next++; index < count; index = next++) failure.attempt(index, task);
  };
  for (int64_t helper = 0; helper < helpers; ++helper) {
#pragma omp task default(shared)
    help();
  }
  help();
#pragma omp taskwait
  failure.rethrow();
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

void limit_spinning() {
  if (kmp_set_blocktime != nullptr && environment_variable({"KMP_BLOCKTIME", "OMP_WAIT_POLICY"}).empty())
    kmp_set_blocktime(1);
}

void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task, Where where) {
  if (thread_count() == 1 || count <= 1) {
    const ThreadLimit one(1);
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  if (task_timer != nullptr) return task_timer->run_tasks(count, task, where);
  if (is_in_job()) return share_with_idle_threads(count, std::min(count - 1, thread_count() - *unfinished_jobs), task);
  Failure failure;
#pragma omp parallel
  {
    omp_set_num_threads(1);  // It lasts until the region ends.
#pragma omp for schedule(guided) nowait
    for (int64_t index = 0; index < count; ++index) failure.attempt(index, task);
  }
  failure.rethrow();
}

void parallel_jobs(int64_t count, const std::function<void(int64_t)>& job) {
  if (thread_count() == 1 || count <= 1 || is_in_job()) {
    for (int64_t index = 0; index < count; ++index) job(index);
    return;
  }
  synchronize_device();
  std::atomic<int64_t> unfinished = count;
  Failure failure;
  const std::function<void(int64_t)> on_own_stream = [&job, device = current_device()](int64_t index) {
    const DeviceScope scope(device);
    job(index);
    synchronize_device();
  };
  const auto run = [&](int64_t index) {
    unfinished_jobs = &unfinished;
    failure.attempt(index, on_own_stream);
    unfinished_jobs = nullptr;
    --unfinished;
  };
  if (task_timer != nullptr) {
    task_timer->run_jobs(count, run);
  } else {
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < count; ++index) run(index);
  }
  failure.rethrow();
}

bool is_in_job() { return unfinished_jobs != nullptr; }

void time_tasks(TaskTimer* timer) { task_timer = timer; }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body, Where where) {
  const int64_t ranges = divide_up(count, grain);
  if (ranges == 1) return body(0, count);
  parallel_tasks(ranges, [&](int64_t range) { body(range * grain, std::min(count, (range + 1) * grain)); }, where);
}

}  // namespace tare
