// Parallel loops on OpenMP, whose results do not depend on the number of threads.
#pragma once

#include <cstdint>
#include <functional>

namespace tare {

int thread_count();

// Sets the number of threads for tare's loops and oneDNN's, until it goes out of scope. Zero keeps the default: the
// cores that the process may use.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

// Calls body(begin, end) for the consecutive ranges of `grain` items that cover [0, count). The ranges do not depend
// on the number of threads, so sums kept per range repeat exactly. The lowest failing range's exception is rethrown.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

// Calls body(row) for each row of a matrix, in tasks of about 32K elements.
template <class AnyMatrix, class Body>
void parallel_rows(const AnyMatrix& matrix, const Body& body) {
  parallel_for(matrix.rows, 1 + (32768 / (matrix.cols + 1)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace tare
