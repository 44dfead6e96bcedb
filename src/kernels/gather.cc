#include "kernels/gather.h"

#include <algorithm>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/algebra.h"

namespace tare {

void gather_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix out) {
  parallel_rows(out, [&](int64_t row) { std::copy_n(in.row(rows[row]), out.cols, out.row(row)); });
}

void copy_heads(int64_t heads, PerHead<const float> in, PerHead<float> out) {
  const int64_t size = out.first.cols;
  parallel_rows(out.first.with_cols({0, heads * size}), [&](int64_t row) {
    for (int64_t head = 0; head < heads; ++head) std::copy_n(in[head].row(row), size, out[head].row(row));
  });
}

void multiply_heads(int64_t heads, PerHead<const float> left, PerHead<const float> right, PerHead<float> out) {
  parallel_for(heads, 1, [&](int64_t head, int64_t /*end*/) { multiply(left[head], right[head], out[head]); });
}

void multiply_heads_by_transposed(int64_t heads, PerHead<const float> left, PerHead<const float> right,
                                  PerHead<float> out) {
  parallel_for(heads, 1,
               [&](int64_t head, int64_t /*end*/) { multiply_by_transposed(left[head], right[head], out[head]); });
}

void RowBuffer::append(ConstMatrix rows) {
  expect(rows_ == 0 || cols_ == rows.cols);
  cols_ = rows.cols;
  values_.resize((rows_ + rows.rows) * cols_);
  parallel_rows(rows, [&](int64_t row) { std::copy_n(rows.row(row), cols_, view().row(rows_ + row)); });
  rows_ += rows.rows;
}

void RowBuffer::keep(Range rows) {
  values_ = std::vector<float>(view().row(rows.first), view().row(rows.end()));
  rows_ = rows.count;
}

}  // namespace tare
