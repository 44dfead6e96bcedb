#include "audit/linear_match.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/scale_search.h"

namespace tare {

double Match::relative() const {
  if (weight > 0) return std::sqrt(error / weight);
  return error > 0 ? 1 : 0;
}

Matrix LinearMatcher::read_source(const MatrixSpec& matrix, Range rows, std::span<const float> factors) {
  const Matrix values = source_values_.matrix(rows.count, matrix.cols);
  widen_into(source_.read_rows(matrix, rows, raw_), values);
  if (!factors.empty()) scale_columns(values, factors, values);
  std::vector<float> undone =
      stored_.is_quantized(matrix) ? stored_.read_scales(matrix).pre_quant_scale : std::vector<float>();
  for (float& factor : undone) factor = 1 / factor;
  if (!undone.empty()) scale_columns(values, undone, values);
  return values;
}

Matrix LinearMatcher::read_stored(const MatrixSpec& matrix, Range rows) {
  if (stored_.is_quantized(matrix)) {
    stored_.read_codes(matrix, rows, codes_, stored_values_);
    decode(codes_, static_cast<float>(codes_.tensor_scale), DType::kF32, stored_values_);
  } else {
    widen_into(stored_.read_rows(matrix, rows, raw_), stored_values_.matrix(rows.count, matrix.cols));
  }
  return stored_values_.matrix(rows.count, matrix.cols);
}

Match LinearMatcher::match(const MatrixSpec& matrix, std::span<const float> factors,
                           const std::vector<bool>& free_rows) {
  // The sums are of the source's row and of its difference from the stored one, so a small error does not cancel away.
  std::vector<RowProducts> sums(matrix.expert_rows());
  for (const Range rows : matrix.bands()) {
    const ConstMatrix source = read_source(matrix, rows, factors);
    const Matrix difference = read_stored(matrix, rows);
    subtract_from(difference, source);
    parallel_rows(source, [&](int64_t row) {
      const RowProducts own = row_products(source.row(row), difference.row(row), matrix.cols);
      RowProducts& sum = sums[(rows.first + row) % matrix.expert_rows()];
      sum = {sum.first + own.first, sum.second + own.second, sum.mixed + own.mixed};
    });
  }
  Match match;
  for (const RowProducts& row : sums) {
    const bool is_free = !free_rows.empty() && free_rows[match.row_factors.size()];
    const double excess = is_free && row.first > 0 ? row.mixed / row.first : 0;
    match.weight += row.first;
    match.error += row.second;
    match.weight_by_rows += row.first * (1 + excess) * (1 + excess);
    match.error_by_rows += std::max(row.second - (excess * row.mixed), 0.0);
    match.row_factors.push_back(static_cast<float>(1 + excess));
  }
  return match;
}

double LinearMatcher::rtn_error(const PackedLinear& linear, std::span<const float> factors) {
  const MatrixSpec& matrix = linear.matrix;
  Format format = linear.scheme.weights;
  // The kernels do not round to a table of values, and integers of its width come near enough.
  if (linear.decode_flat && format.rule != ScaleRule::kGgml) format.element = integer_element(format.element.bits);
  if (!format.is_microscaled()) format.scale = DType::kF32;
  if (format.block_rows == 1 && matrix.cols % format.block_cols(matrix.cols) != 0) format.block = kWholeRow;
  const Matrix values = read_source(matrix, matrix.bands()[0], factors);
  const SquaredSums sums =
      encode(as_rows(values.data, values.rows, values.cols), round_by_max({{amax(values)}}, format)[0], codes_);
  return Match{sums.weight, sums.error}.relative();
}

}  // namespace tare
