// What kernels are written with: views of the device's memory, temporary arrays, and parallel loops.
#pragma once

#include <device_launch.h>

#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "cuda/runtime.h"

namespace tare::cuda {

// A matrix as a kernel sees it. Kernels reach memory through nothing else, so the emulator can check every access.
template <class T>
struct View {
  T* data;
  int64_t rows;
  int64_t cols;
  int64_t stride;

  __device__ T& operator()(int64_t row, int64_t col) const {
    check_index(row, rows);
    check_index(col, cols);
    return data[(row * stride) + col];
  }
  __device__ T& operator[](int64_t index) const { return (*this)(0, index); }
  __device__ bool empty() const { return rows == 0 || cols == 0; }
};

template <class T>
View<T> view(MatrixOf<T> matrix) {
  const int64_t extent = matrix.rows > 0 && matrix.cols > 0 ? ((matrix.rows - 1) * matrix.stride) + matrix.cols : 0;
  return {kernel_address(matrix.data, extent), matrix.rows, matrix.cols, matrix.stride};
}

// Memory that lasts until the work that has been queued by the end of its scope is done.
template <class T>
class Temporary {
 public:
  Temporary(int64_t rows, int64_t cols)
      : memory_(rows * cols > 0 ? allocate(rows * cols * int64_t{sizeof(T)}) : nullptr, release),
        matrix_{reinterpret_cast<T*>(memory_.get()), rows, cols} {}
  // Makes one row that is a copy of the host's values.
  explicit Temporary(std::span<const T> values) : Temporary(1, std::ssize(values)) {
    copy(std::as_bytes(values).data(), static_cast<int64_t>(values.size_bytes()), memory_.get());
  }

  MatrixOf<T> matrix() const { return matrix_; }
  View<T> view() const { return cuda::view(matrix_); }

  // These wait for the work that is queued, and give the host its results.
  void read_into(T* values) const {
    copy(memory_.get(), matrix_.rows * matrix_.cols * int64_t{sizeof(T)}, reinterpret_cast<std::byte*>(values));
  }
  std::vector<T> read() const {
    std::vector<T> values(matrix_.rows * matrix_.cols);
    read_into(values.data());
    return values;
  }

 private:
  std::unique_ptr<std::byte, void (*)(std::byte*) noexcept> memory_;
  MatrixOf<T> matrix_;
};

// Calls body(row, col) for each place of a grid, each on a thread of its own.
template <class Body>
void for_each(int64_t rows, int64_t cols, const Body& body) {
  if (rows > 0 && cols > 0) check(launch_threads(stream(), rows, cols, body));
}

template <class Body>
struct OnOneThread {
  Body body;
  __device__ void operator()(int64_t row, int64_t col) const { body(Team(true), row, col); }
};

// Calls body(team, row, col) for each place of a grid. A team is one thread if it has few items to work on.
template <class Body>
void for_each_team(int64_t rows, int64_t cols, int64_t items, const Body& body) {
  constexpr int64_t kFewItems = 32;
  if (items <= kFewItems) return for_each(rows, cols, OnOneThread<Body>{body});
  if (rows > 0 && cols > 0) check(launch_teams(stream(), rows, cols, body));
}

template <class T>
__device__ T lesser(T first, T second) {
  return second < first ? second : first;
}

template <class T>
__device__ T greater(T first, T second) {
  return second > first ? second : first;
}

template <class Term>
__device__ auto sum_of(const Team& team, int64_t count, const Term& term) {
  using Sum = decltype(term(int64_t{0}));
  return team.reduce(count, Sum{}, term, [](Sum first, Sum second) { return first + second; });
}

// It returns `least` if no term is larger.
template <class T, class Term>
__device__ T largest_of(const Team& team, int64_t count, T least, const Term& term) {
  return team.reduce(count, least, term, [](T first, T second) { return greater(first, second); });
}

// Two sums that are taken in one pass.
template <class T>
struct SumPair {
  T first;
  T second;
  __device__ SumPair operator+(const SumPair& other) const { return {first + other.first, second + other.second}; }
};

}  // namespace tare::cuda
