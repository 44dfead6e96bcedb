#include "kernels/columns.h"

#include <array>

#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/columns.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

inline constexpr int64_t kColumnsAtOnce = 512;

void sum_columns(ConstMatrix rows, Range cols, const ColumnSums& sums) {
  std::array<float, kColumnsAtOnce> values{};
  std::array<float, kColumnsAtOnce> magnitudes{};
  std::array<float, kColumnsAtOnce> squares{};
  float* peaks = &sums.peaks[cols.first];
  float* highs = &sums.highs[cols.first];
  float* lows = &sums.lows[cols.first];
  for (int64_t row = 0; row < rows.rows; ++row) {
    for_each_slot(cols.count, [&](auto slot) HWY_ATTR {
      const Vec own = slot.load(rows.row(row) + cols.first);
      slot.store(hn::Max(own, slot.load(highs)), highs);
      slot.store(hn::Min(own, slot.load(lows)), lows);
      slot.store(hn::Add(own, slot.load(values.data())), values.data());
      const Vec value = hn::Abs(own);
      // As integers, NaN is above every magnitude.
      slot.store(hn::BitCast(kFloats, hn::Max(hn::BitCast(kInts, value), hn::BitCast(kInts, slot.load(peaks)))), peaks);
      slot.store(hn::Add(value, slot.load(magnitudes.data())), magnitudes.data());
      slot.store(hn::MulAdd(value, value, slot.load(squares.data())), squares.data());
    });
  }
  for (int64_t i = 0; i < cols.count; ++i) {
    sums.values[cols.first + i] += values[i];
    sums.magnitudes[cols.first + i] += magnitudes[i];
    sums.squares[cols.first + i] += squares[i];
  }
}

void multiply_row(const float* in, const float* factors, int64_t size, float* out) {
  for_each_slot(size, [&](auto slot) HWY_ATTR { slot.store(hn::Mul(slot.load(in), slot.load(factors)), out); });
}

void add_scaled_row(const float* in, float factor, int64_t size, float* sum) {
  for_each_slot(size, [&](auto slot) HWY_ATTR {
    slot.store(hn::Add(hn::Mul(slot.load(in), splat(factor)), slot.load(sum)), sum);
  });
}

void subtract_row(float* values, const float* subtrahend, int64_t size) {
  for_each_slot(size,
                [&](auto slot) HWY_ATTR { slot.store(hn::Sub(slot.load(values), slot.load(subtrahend)), values); });
}

RowProducts multiply_rows(const float* first, const float* second, int64_t size) {
  Vec firsts = splat(0);
  Vec seconds = splat(0);
  Vec mixed = splat(0);
  for_each_slot(size, [&](auto slot) HWY_ATTR {
    firsts = hn::MulAdd(slot.load(first), slot.load(first), firsts);
    seconds = hn::MulAdd(slot.load(second), slot.load(second), seconds);
    mixed = hn::MulAdd(slot.load(first), slot.load(second), mixed);
  });
  return {hn::ReduceSum(kFloats, firsts), hn::ReduceSum(kFloats, seconds), hn::ReduceSum(kFloats, mixed)};
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(sum_columns);
HWY_EXPORT(multiply_row);
HWY_EXPORT(add_scaled_row);
HWY_EXPORT(subtract_row);
HWY_EXPORT(multiply_rows);

void add_column_sums(ConstMatrix rows, const ColumnSums& sums) {
  if (const DeviceKernels* device = kernels_for(rows.data)) return device->add_column_sums(rows, sums);
  parallel_for(rows.cols, HWY_NAMESPACE::kColumnsAtOnce, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(sum_columns)(rows, {begin, end - begin}, sums);
  });
}

void scale_columns(ConstMatrix in, std::span<const float> factors, Matrix out) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->scale_columns(in, factors, out);
  parallel_rows(
      in, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(multiply_row)(in.row(row), factors.data(), in.cols, out.row(row)); });
}

RowProducts row_products(const float* first, const float* second, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(multiply_rows)(first, second, size);
}

std::vector<RowProducts> row_products(ConstMatrix first, ConstMatrix second) {
  if (const DeviceKernels* device = kernels_for(first.data)) return device->row_products(first, second);
  std::vector<RowProducts> products(first.rows);
  parallel_rows(first, [&](int64_t row) { products[row] = row_products(first.row(row), second.row(row), first.cols); });
  return products;
}

double squared_norm(ConstMatrix values) {
  double sum = 0;
  for (const RowProducts& row : row_products(values, values)) sum += row.first;
  return sum;
}

void add_scaled(ConstMatrix in, float factor, Matrix sum) {
  if (const DeviceKernels* device = kernels_for(sum.data)) return device->add_scaled(in, factor, sum);
  parallel_rows(in,
                [&](int64_t row) { HWY_DYNAMIC_DISPATCH(add_scaled_row)(in.row(row), factor, in.cols, sum.row(row)); });
}

void subtract_from(Matrix values, ConstMatrix subtrahend) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->add_scaled(subtrahend, -1, values);
  parallel_rows(values, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(subtract_row)(values.row(row), subtrahend.row(row), values.cols);
  });
}

}  // namespace tare
#endif
