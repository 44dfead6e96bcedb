// Stands in for src/cuda/platform/device_launch.h. Threads run one after another, from the last to the first, so that a
// kernel which relies on their order goes wrong.
#pragma once

#include <emulator.h>

#include <algorithm>

namespace tare::cuda {

template <class T>
T* kernel_address(T* address, int64_t elements) {
  return elements > 0 ? emulator::host_array(address, elements) : nullptr;
}

inline void check_index(int64_t index, int64_t count) {
  if (index < 0 || index >= count) emulator::crash("a kernel reaches outside its matrix");
}

class Team {
 public:
  explicit Team(bool alone) : size_(alone ? 1 : 8) {}

  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    for (int64_t index = count - 1; index >= 0; --index) body(index);
  }

  template <class T, class Term, class Fold>
  T reduce(int64_t count, T neutral, const Term& term, Fold fold) const {
    T result = neutral;
    for (int64_t rank = size_ - 1; rank >= 0; --rank) {
      T own = neutral;
      for (int64_t index = rank; index < count; index += size_) own = fold(own, term(index));
      result = fold(own, result);
    }
    return result;
  }

 private:
  int64_t size_;
};

template <class Body>
cudaError_t launch_threads(cudaStream_t stream, int64_t rows, int64_t cols, const Body& body) {
  return emulator::enqueue(stream, [=] {
    for (int64_t row = rows - 1; row >= 0; --row) {
      for (int64_t col = cols - 1; col >= 0; --col) body(row, col);
    }
  });
}

template <class Body>
cudaError_t launch_teams(cudaStream_t stream, int64_t rows, int64_t cols, const Body& body) {
  return launch_threads(stream, rows, cols, [=](int64_t row, int64_t col) { body(Team(false), row, col); });
}

}  // namespace tare::cuda
