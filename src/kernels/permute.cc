#include "kernels/permute.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "kernels/device_kernels.h"

namespace tare {
namespace {

// The fast Walsh-Hadamard transform of each run of `size` rows.
void walsh_hadamard(Matrix rows, int64_t size) {
  const float half_root = std::sqrt(0.5F);
  for (int64_t gap = 1; gap < size; gap *= 2) {
    for (int64_t row = 0; row < rows.rows; ++row) {
      if ((row & gap) != 0) continue;
      float* first = rows.row(row);
      float* second = rows.row(row + gap);
      for (int64_t col = 0; col < rows.cols; ++col) {
        const float sum = (first[col] + second[col]) * half_root;
        second[col] = (first[col] - second[col]) * half_root;
        first[col] = sum;
      }
    }
  }
}

}  // namespace

void gather_columns(ConstMatrix in, std::span<const int32_t> order, Matrix out) {
  if (const DeviceKernels* device = kernels_for(out.data)) return device->gather_columns(in, order, out);
  parallel_rows(out, [&](int64_t row) {
    const float* from = in.row(row);
    std::vector<float> saved;
    if (from == out.row(row)) {
      saved.assign(from, from + in.cols);
      from = saved.data();
    }
    std::ranges::transform(order, out.row(row), [from](int32_t col) { return from[col]; });
  });
}

void permute_symmetric(Matrix symmetric, std::span<const int32_t> order, float scale, std::span<const float> diagonal) {
  if (const DeviceKernels* device = kernels_for(symmetric.data))
    return device->permute_symmetric(symmetric, order, scale, diagonal);
  parallel_rows(symmetric, [&](int64_t row) {
    for (int64_t col = 0; col < row; ++col) {
      const auto [low, high] = std::minmax(order[row], order[col]);
      symmetric.row(row)[col] = symmetric.row(low)[high] * scale;
    }
    symmetric.row(row)[row] = diagonal[order[row]];
  });
}

void hadamard_columns(Matrix values, int64_t size) {
  parallel_rows(values, [&](int64_t row) { walsh_hadamard({values.row(row), values.cols, 1}, size); });
}

void hadamard_rows(Matrix values, int64_t size, int64_t head_size, int64_t head_stride) {
  parallel_for(values.rows, head_stride,
               [&](int64_t first, int64_t /*end*/) { walsh_hadamard(values.with_rows({first, head_size}), size); });
}

}  // namespace tare
