// Kernels that convert values, or move them between rows, columns and heads.
#include "cuda/floats.h"

namespace tare::cuda {
namespace {

void convert(const AnyRows& in, const AnyRowsOf<std::byte>& out) {
  for_each(in.rows, in.cols, [in = view(in), out = view(out)] __device__(int64_t row, int64_t col) {
    out.store(row, col, in.load(row, col));
  });
}

void gather_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix out) {
  const Temporary<int64_t> sources(rows);
  for_each(out.rows, out.cols,
           [in = view(in), sources = sources.view(), out = view(out)] __device__(int64_t row, int64_t col) {
             out(row, col) = in(sources[row], col);
           });
}

void scatter_add_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix sum) {
  const Temporary<int64_t> targets(rows);
  for_each(in.rows, in.cols,
           [in = view(in), targets = targets.view(), sum = view(sum)] __device__(int64_t row, int64_t col) {
             sum(targets[row], col) += in(row, col);
           });
}

void copy_heads(int64_t heads, PerHead<const float> in, PerHead<float> out) {
  const int64_t size = out.first.cols;
  const View<const float> from = view(in.first.with_cols({0, ((heads - 1) * in.step) + size}));
  const View<float> to = view(out.first.with_cols({0, ((heads - 1) * out.step) + size}));
  for_each(to.rows, heads * size, [=] __device__(int64_t row, int64_t col) {
    to(row, (col / size * out.step) + (col % size)) = from(row, (col / size * in.step) + (col % size));
  });
}

void separate_pairs(Matrix heads, int64_t head_size, int64_t count) {
  const Temporary<float> separated(heads.rows, divide_up(heads.cols, head_size) * count);
  const View<float> moved = separated.view();
  for_each(moved.rows, moved.cols, [=, heads = view(heads)] __device__(int64_t row, int64_t col) {
    const int64_t place = col % count;
    moved(row, col) = heads(row, (col / count * head_size) + (place < count / 2 ? 2 * place : (2 * place) - count + 1));
  });
  cuda::copy_heads(moved.cols / count, {separated.matrix().with_cols({0, count}), count},
                   {heads.with_cols({0, count}), head_size});
}

void gather_columns(ConstMatrix in, std::span<const int32_t> order, Matrix out) {
  const Temporary<int32_t> sources(order);
  for_each(out.rows, out.cols,
           [in = view(in), sources = sources.view(), out = view(out)] __device__(int64_t row, int64_t col) {
             out(row, col) = in(row, sources[col]);
           });
}

void permute_symmetric(Matrix symmetric, std::span<const int32_t> order, float scale, std::span<const float> diagonal) {
  const Temporary<int32_t> sources(order);
  const Temporary<float> pivots(diagonal);
  for_each(symmetric.rows, symmetric.cols,
           [=, all = view(symmetric), sources = sources.view(), pivots = pivots.view()] __device__(int64_t row,
                                                                                                   int64_t col) {
             const int32_t first = sources[row];
             const int32_t second = sources[col];
             if (col < row) all(row, col) = all(lesser(first, second), greater(first, second)) * scale;
             if (col == row) all(row, row) = pivots[first];
           });
}

}  // namespace

void add_copy_kernels(DeviceKernels& table) {
  table.convert = convert;
  table.gather_rows = gather_rows;
  table.scatter_add_rows = scatter_add_rows;
  table.copy_heads = copy_heads;
  table.separate_pairs = separate_pairs;
  table.gather_columns = gather_columns;
  table.permute_symmetric = permute_symmetric;
}

}  // namespace tare::cuda
