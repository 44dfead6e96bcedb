// Parallel loops on OpenMP, whose results do not depend on the number of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <source_location>
#include <vector>

namespace tare {

// Inside a task of a parallel loop it is 1.
int thread_count();

// Returns the cores that the process may use, within its container's CPU quota, unless OMP_NUM_THREADS says otherwise.
int usual_thread_count();

// Sets the number of threads until it goes out of scope. Zero keeps the number that is in force.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

// Makes waiting threads sleep after a millisecond, unless the environment says how they wait. They would otherwise
// spin for a fifth of a second, on cores that other programs may need.
void limit_spinning();

using Where = std::source_location;

// Calls task(index) for each index below `count`. A task has one thread, as has any library that it calls, so the
// library cannot split a sum by the number of threads. The lowest failing task's exception is rethrown.
void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task, Where where = Where::current());

// Calls job(index) likewise, for work that has parallel loops of its own. Those share the threads that no job needs. On
// a GPU each job has its own stream. Jobs start in order, and a lone job is an ordinary call.
void parallel_jobs(int64_t count, const std::function<void(int64_t)>& job);
// Whether this thread runs one of several jobs, which must leave callbacks to the thread that started them.
bool is_in_job();

// Runs this thread's loops and jobs in their place, so that a benchmark can tell what any number of cores would gain.
class TaskTimer {
 public:
  virtual ~TaskTimer() = default;
  virtual void run_tasks(int64_t count, const std::function<void(int64_t)>& task, Where where) = 0;
  virtual void run_jobs(int64_t count, const std::function<void(int64_t)>& job) = 0;
};
void time_tasks(TaskTimer* timer);

// Calls body(begin, end) for the consecutive ranges of `grain` items that cover [0, count). The ranges do not depend
// on the number of threads, so sums kept per range repeat exactly. A lone range keeps the caller's threads.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body,
                  Where where = Where::current());

// Calls body(row) for each row of a matrix, in tasks of about 16K elements.
template <class AnyMatrix, class Body>
void parallel_rows(const AnyMatrix& matrix, const Body& body, Where where = Where::current()) {
  const auto each = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  };
  parallel_for(matrix.rows, 1 + (16384 / (matrix.cols + 1)), each, where);
}

}  // namespace tare
