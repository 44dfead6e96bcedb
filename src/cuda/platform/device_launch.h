// Starts kernels, and lets the threads of a block work together. Only this file is particular to nvcc: the emulator in
// tests/emulator has one of the same name, with which every kernel's body compiles for the host.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cub/block/block_reduce.cuh>

namespace tare::cuda {

// The emulator checks addresses and indices in these two.
template <class T>
T* kernel_address(T* address, int64_t /*elements*/) {
  return address;
}
__device__ inline void check_index(int64_t /*index*/, int64_t /*count*/) {}

// One thread, or all those of a block. Each runs the code between these calls, which must therefore write nothing. A
// call starts when every thread has finished the one before.
class Team {
 public:
  static constexpr int kThreads = 128;

  __device__ explicit Team(bool alone) : rank_(alone ? 0 : threadIdx.x), size_(alone ? 1 : kThreads) {}

  template <class Body>
  __device__ void for_each(int64_t count, const Body& body) const {
    meet();
    for (int64_t index = rank_; index < count; index += size_) body(index);
    meet();
  }

  // Gives every thread the fold of all the terms. Folding `neutral` into a value must change nothing.
  template <class T, class Term, class Fold>
  __device__ T reduce(int64_t count, T neutral, const Term& term, Fold fold) const {
    T own = neutral;
    for_each(count, [&](int64_t index) { own = fold(own, term(index)); });
    if (size_ == 1) return own;
    using Reduction = cub::BlockReduce<T, kThreads>;
    __shared__ typename Reduction::TempStorage storage;
    __shared__ T result;
    own = Reduction(storage).Reduce(own, fold);
    if (rank_ == 0) result = own;
    meet();
    return result;
  }

 private:
  __device__ void meet() const {
    if (size_ > 1) __syncthreads();
  }

  int rank_;
  int size_;
};

template <class Body>
__global__ void run_threads(int64_t rows, int64_t cols, Body body) {
  const int64_t row = (int64_t{blockIdx.x} * blockDim.y) + threadIdx.y;
  const int64_t step = int64_t{gridDim.y} * blockDim.x;
  if (row >= rows) return;
  for (int64_t col = (int64_t{blockIdx.y} * blockDim.x) + threadIdx.x; col < cols; col += step) body(row, col);
}

template <class Body>
__global__ void run_teams(int64_t cols, Body body) {
  for (int64_t col = blockIdx.y; col < cols; col += gridDim.y) body(Team(false), int64_t{blockIdx.x}, col);
}

inline constexpr int64_t kMostBlocksAcross = 65535;  // A grid's second axis is no longer.

// Neighbouring threads take neighbouring columns. A block takes several rows if they are short.
template <class Body>
cudaError_t launch_threads(cudaStream_t stream, int64_t rows, int64_t cols, const Body& body) {
  constexpr unsigned kThreads = 128;
  unsigned across = 1;
  while (across < kThreads && across < cols) across *= 2;
  const unsigned down = kThreads / across;
  const dim3 grid(static_cast<unsigned>((rows + down - 1) / down),
                  static_cast<unsigned>(std::min((cols + across - 1) / across, int64_t{kMostBlocksAcross})));
  run_threads<<<grid, dim3(across, down), 0, stream>>>(rows, cols, body);
  return cudaGetLastError();
}

template <class Body>
cudaError_t launch_teams(cudaStream_t stream, int64_t rows, int64_t cols, const Body& body) {
  const dim3 grid(static_cast<unsigned>(rows), static_cast<unsigned>(std::min(cols, int64_t{kMostBlocksAcross})));
  run_teams<<<grid, Team::kThreads, 0, stream>>>(cols, body);
  return cudaGetLastError();
}

}  // namespace tare::cuda
