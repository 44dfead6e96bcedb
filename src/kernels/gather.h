// Kernels that move rows and attention heads between matrices.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/matrix.h"

namespace tare {

// Row i of `out` becomes the first out.cols values of row rows[i] of `in`.
void gather_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix out);

// One matrix per head, as in a strided batched GEMM. Each lies `step` values after the one before it, so a step of 0
// gives every head the same matrix.
template <class T>
struct PerHead {
  MatrixOf<T> first;
  int64_t step;

  MatrixOf<T> operator[](int64_t head) const {
    return {first.data + (head * step), first.rows, first.cols, first.stride};
  }
};

void copy_heads(int64_t heads, PerHead<const float> in, PerHead<float> out);
// For each head, out = left x right, or left x transposed right.
void multiply_heads(int64_t heads, PerHead<const float> left, PerHead<const float> right, PerHead<float> out);
void multiply_heads_by_transposed(int64_t heads, PerHead<const float> left, PerHead<const float> right,
                                  PerHead<float> out);

// Rows that a sequence keeps from one forward pass to the next. Copying the buffer copies them.
class RowBuffer {
 public:
  RowBuffer() = default;
  RowBuffer(int64_t rows, int64_t cols) : rows_(rows), cols_(cols), values_(rows * cols) {}  // The values start at 0.

  int64_t rows() const { return rows_; }
  Matrix view() { return {values_.data(), rows_, cols_}; }
  void append(ConstMatrix rows);
  // Frees the other rows.
  void keep(Range rows);

 private:
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  std::vector<float> values_;
};

}  // namespace tare
