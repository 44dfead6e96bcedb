#include "kernels/gather.h"

#include <algorithm>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"
#include "kernels/rows.h"

namespace tare {

namespace {

void multiply_each_head(int64_t heads, PerHead<const float> left, PerHead<const float> right, bool transposed,
                        PerHead<float> out) {
  if (const DeviceKernels* device = kernels_for(out.first.data)) {
    return device->multiply({.first = {any_rows(left.first), false, left.step},
                             .second = {any_rows(right.first), transposed, right.step},
                             .out = out,
                             .count = heads});
  }
  parallel_for(heads, 1, [&](int64_t head, int64_t /*end*/) {
    (transposed ? multiply_by_transposed : multiply)(left[head], right[head], out[head]);
  });
}

}  // namespace

void gather_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix out) {
  if (const DeviceKernels* device = kernels_for(out.data)) return device->gather_rows(in, rows, out);
  parallel_rows(out, [&](int64_t row) { std::copy_n(in.row(rows[row]), out.cols, out.row(row)); });
}

void copy_heads(int64_t heads, PerHead<const float> in, PerHead<float> out) {
  if (const DeviceKernels* device = kernels_for(out.first.data)) return device->copy_heads(heads, in, out);
  const int64_t size = out.first.cols;
  parallel_rows(out.first.with_cols({0, heads * size}), [&](int64_t row) {
    for (int64_t head = 0; head < heads; ++head) std::copy_n(in[head].row(row), size, out[head].row(row));
  });
}

void multiply_heads(int64_t heads, PerHead<const float> left, PerHead<const float> right, PerHead<float> out) {
  multiply_each_head(heads, left, right, false, out);
}

void multiply_heads_by_transposed(int64_t heads, PerHead<const float> left, PerHead<const float> right,
                                  PerHead<float> out) {
  multiply_each_head(heads, left, right, true, out);
}

RowBuffer::RowBuffer(int64_t rows, int64_t cols) : rows_(rows), room_(memory_.device_matrix(rows, cols)) {
  set_to_zero(room_);
}

void RowBuffer::hold(ConstMatrix rows, int64_t room) {
  Buffer memory;
  room_ = memory.device_matrix(room, rows.cols);
  rows_ = rows.rows;
  copy_into(rows, view());
  memory_ = std::move(memory);
}

void RowBuffer::append(ConstMatrix rows) {
  expect(rows_ == 0 || room_.cols == rows.cols);
  if (rows_ == 0) room_ = memory_.device_matrix(rows.rows, rows.cols);
  if (rows_ + rows.rows > room_.rows) hold(view(), std::max(rows_ + rows.rows, 2 * rows_));
  copy_into(rows, room_.with_rows({rows_, rows.rows}));
  rows_ += rows.rows;
}

}  // namespace tare
