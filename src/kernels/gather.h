// Kernels that move rows and attention heads between matrices.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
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

// Rows that a sequence keeps from one forward pass to the next, on the current device. Copying the buffer copies them.
class RowBuffer {
 public:
  RowBuffer() = default;
  RowBuffer(int64_t rows, int64_t cols);  // The values start at 0.
  RowBuffer(const RowBuffer& other) { hold(other.view(), other.rows_); }
  RowBuffer(RowBuffer&&) = default;
  RowBuffer& operator=(const RowBuffer&) = delete;
  RowBuffer& operator=(RowBuffer&&) = default;
  ~RowBuffer() = default;

  int64_t rows() const { return rows_; }
  Matrix view() const { return room_.with_rows({0, rows_}); }
  void append(ConstMatrix rows);
  // Frees the other rows.
  void keep(Range rows) { hold(view().with_rows(rows), rows.count); }

 private:
  // Replaces the memory by a copy of these rows, with room for so many.
  void hold(ConstMatrix rows, int64_t room);

  Buffer memory_;
  int64_t rows_ = 0;
  Matrix room_;
};

}  // namespace tare
