// Loops that treat each column, or each run of columns, of a matrix alike.
#pragma once

#include <span>

#include "base/matrix.h"

namespace tare {

struct ColumnSums {
  std::span<float> peaks;  // NaN once a value is.
  std::span<float> highs;
  std::span<float> lows;
  std::span<double> values;
  std::span<double> magnitudes;
  std::span<double> squares;
};

void add_column_sums(ConstMatrix rows, const ColumnSums& sums);

// out = in x factors, one for each column. `out` may be `in`.
void scale_columns(ConstMatrix in, std::span<const float> factors, Matrix out);

struct RowProducts {
  double first = 0;  // The sums of squares.
  double second = 0;
  double mixed = 0;  // The dot product.
};

RowProducts row_products(const float* first, const float* second, int64_t size);

// values -= subtrahend
void subtract_from(Matrix values, ConstMatrix subtrahend);

}  // namespace tare
