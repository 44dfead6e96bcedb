// The kernels of kernels/columns.h, and amax.
#include <algorithm>
#include <bit>

#include "cuda/floats.h"

namespace tare::cuda {
namespace {

float amax(const AnyRows& values) {
  const Temporary<int32_t> tops(1, values.rows);
  const int64_t cols = values.cols;
  for_each_team(values.rows, 1, cols,
                [=, values = view(values), tops = tops.view()] __device__(Team team, int64_t row, int64_t /*col*/) {
                  const int32_t top =
                      largest_of(team, cols, 0, [&](int64_t col) { return magnitude_bits(values.load(row, col)); });
                  team.for_each(1, [&](int64_t /*index*/) { tops[row] = top; });
                });
  int32_t top = 0;
  for (const int32_t own : tops.read()) top = std::max(top, own);
  return std::bit_cast<float>(top);
}

void add_scaled(ConstMatrix in, float factor, Matrix sum) {
  for_each(sum.rows, sum.cols, [=, in = view(in), sum = view(sum)] __device__(int64_t row, int64_t col) {
    sum(row, col) += in(row, col) * factor;
  });
}

void scale_columns(ConstMatrix in, std::span<const float> factors, Matrix out) {
  const Temporary<float> held(factors);
  for_each(in.rows, in.cols, [in = view(in), held = held.view(), out = view(out)] __device__(int64_t row, int64_t col) {
    out(row, col) = in(row, col) * held[col];
  });
}

struct OneColumn {
  int32_t peak;  // See magnitude_bits.
  float high;
  float low;
  float values;
  float magnitudes;
  float squares;
};

void add_column_sums(ConstMatrix rows, const ColumnSums& sums) {
  const Temporary<OneColumn> columns(1, rows.cols);
  for_each(1, rows.cols, [in = view(rows), columns = columns.view()] __device__(int64_t /*row*/, int64_t col) {
    OneColumn own{0, -INFINITY, INFINITY, 0, 0, 0};
    for (int64_t row = 0; row < in.rows; ++row) {
      const float value = in(row, col);
      own = {greater(own.peak, magnitude_bits(value)),
             fmaxf(own.high, value),
             fminf(own.low, value),
             own.values + value,
             own.magnitudes + fabsf(value),
             fmaf(value, value, own.squares)};
    }
    columns[col] = own;
  });
  size_t col = 0;
  for (const OneColumn& own : columns.read()) {
    sums.peaks[col] = std::bit_cast<float>(std::max(std::bit_cast<int32_t>(sums.peaks[col]), own.peak));
    sums.highs[col] = std::max(sums.highs[col], own.high);
    sums.lows[col] = std::min(sums.lows[col], own.low);
    sums.values[col] += own.values;
    sums.magnitudes[col] += own.magnitudes;
    sums.squares[col++] += own.squares;
  }
}

std::vector<RowProducts> row_products(ConstMatrix first, ConstMatrix second) {
  const Temporary<RowProducts> products(1, first.rows);
  for_each_team(first.rows, 1, first.cols,
                [first = view(first), second = view(second), products = products.view()] __device__(
                    Team team, int64_t row, int64_t /*col*/) {
                  const auto dot = [&](const View<const float>& left, const View<const float>& right) {
                    return sum_of(team, left.cols, [&](int64_t col) { return left(row, col) * right(row, col); });
                  };
                  const RowProducts own{dot(first, first), dot(second, second), dot(first, second)};
                  team.for_each(1, [&](int64_t /*index*/) { products[row] = own; });
                });
  return products.read();
}

}  // namespace

void add_column_kernels(DeviceKernels& table) {
  table.amax = amax;
  table.add_scaled = add_scaled;
  table.scale_columns = scale_columns;
  table.add_column_sums = add_column_sums;
  table.row_products = row_products;
}

}  // namespace tare::cuda
