// Views of row-major matrices. None owns its memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace tare {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

// Splits [0, total) into consecutive ranges of at most `step`.
inline std::vector<Range> cut(int64_t total, int64_t step) {
  std::vector<Range> ranges;
  for (int64_t first = 0; first < total; first += step) ranges.push_back({first, std::min(step, total - first)});
  return ranges;
}

template <class T>
struct MatrixOf {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = cols;  // This counts elements from one row to the next.

  T* row(int64_t index) const { return data + (index * stride); }
  MatrixOf with_rows(Range range) const { return {row(range.first), range.count, cols, stride}; }
  MatrixOf with_cols(Range range) const { return {data + range.first, rows, range.count, stride}; }
  operator MatrixOf<const T>() const { return {data, rows, cols, stride}; }
};

using Matrix = MatrixOf<float>;
using ConstMatrix = MatrixOf<const float>;

// Rows of BF16, F16 or F32 values with no gap between them.
struct FloatRows {
  DType dtype = DType::kF32;
  const std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;

  int64_t size() const { return rows * cols; }
  const std::byte* at(int64_t element) const { return data + (element * dtype_bytes(dtype)); }
  std::span<const std::byte> bytes() const { return {data, at(size())}; }
  FloatRows with_rows(Range range) const { return {dtype, at(range.first * cols), range.count, cols}; }
};

inline FloatRows as_rows(const float* data, int64_t rows, int64_t cols) {
  return {DType::kF32, reinterpret_cast<const std::byte*>(data), rows, cols};
}

// Rows of BF16, F16 or F32 values that may have gaps between them.
template <class Byte>
struct AnyRowsOf {
  DType dtype;
  Byte* data;
  int64_t rows;
  int64_t cols;
  int64_t stride = cols;  // This counts elements.

  Byte* row(int64_t index) const { return data + (index * stride * dtype_bytes(dtype)); }
  bool has_gaps() const { return stride != cols && rows > 1; }
};

using AnyRows = AnyRowsOf<const std::byte>;

inline AnyRows any_rows(FloatRows in) { return {in.dtype, in.data, in.rows, in.cols}; }
inline AnyRows any_rows(ConstMatrix in) {
  return {DType::kF32, reinterpret_cast<const std::byte*>(in.data), in.rows, in.cols, in.stride};
}

}  // namespace tare
