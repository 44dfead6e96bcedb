// Parallel loops on OpenMP, whose results do not depend on the number of threads.
#pragma once

#include <cstdint>
#include <functional>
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

// Calls task(index) for each index below `count`. A task has one thread, as has any library that it calls, so the
// library cannot split a sum by the number of threads. The lowest failing task's exception is rethrown.
void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task);

// From now on this thread runs each loop's tasks in turn, and passes their times in seconds to the sink. A benchmark
// can then tell what any number of cores would gain.
void time_tasks(std::function<void(const std::vector<double>&)> sink);

// Calls body(begin, end) for the consecutive ranges of `grain` items that cover [0, count). The ranges do not depend
// on the number of threads, so sums kept per range repeat exactly. A lone range keeps the caller's threads.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

// Calls body(row) for each row of a matrix, in tasks of about 32K elements.
template <class AnyMatrix, class Body>
void parallel_rows(const AnyMatrix& matrix, const Body& body) {
  parallel_for(matrix.rows, 1 + (32768 / (matrix.cols + 1)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace tare
