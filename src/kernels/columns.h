// Sums over the rows or columns of a matrix, and scaling by a factor for each column.
#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"

namespace tare {

struct ColumnSums {
  std::span<float> peaks;  // A peak is the largest magnitude, or NaN once a value is NaN.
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
  double first = 0;   // first . first
  double second = 0;  // second . second
  double mixed = 0;   // first . second
};

RowProducts row_products(const float* first, const float* second, int64_t size);
// Returns the products of each pair of rows. A stride of 0 in `second` pairs every row with the same vector.
std::vector<RowProducts> row_products(ConstMatrix first, ConstMatrix second);
// Returns the square of the Frobenius norm. Rows are added in order, so it does not depend on the threads.
double squared_norm(ConstMatrix values);

// sum += in x factor. The product is rounded before it is added, so the result is the same on every processor.
void add_scaled(ConstMatrix in, float factor, Matrix sum);
// values -= subtrahend
void subtract_from(Matrix values, ConstMatrix subtrahend);

}  // namespace tare
