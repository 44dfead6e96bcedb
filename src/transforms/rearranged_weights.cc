#include "transforms/rearranged_weights.h"

#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/permute.h"
#include "methods/weight_survey.h"
#include "transforms/steps/rotation.h"

namespace tare {

void RearrangedWeights::restore() {
  changes_.clear();
  cache_.module.clear();
  restore_vectors();
}

Matrix RearrangedWeights::read_changed_rows(const MatrixSpec& matrix, const Change& change, Range rows,
                                            Buffer& buffer) const {
  const std::scoped_lock lock(cache_.mutex);
  const Matrix whole = cache_.values.matrix(matrix.rows, matrix.cols);
  if (cache_.module != matrix.module) {
    cache_.module.clear();
    for (const Range band : matrix.bands()) widen_into(source().read_rows(matrix, band, buffer), whole.with_rows(band));
    if (change.rotated_rows) rotate_value_heads(*change.rotated_rows, whole);
    cache_.module = matrix.module;
  }
  const Matrix values = buffer.matrix(rows.count, matrix.cols);
  if (change.row_order.empty()) {
    copy_into(whole.with_rows(rows), values);
  } else {
    const auto first = change.row_order.begin() + rows.first;
    gather_rows(whole, std::vector<int64_t>(first, first + rows.count), values);
  }
  return values;
}

FloatRows RearrangedWeights::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  const auto found = changes_.find(matrix.module);
  if (found == changes_.end()) return source().read_rows(matrix, rows, buffer);
  const Change& change = found->second;
  if (change.rotated_rows || !change.row_order.empty()) {
    return as_rows(read_changed_rows(matrix, change, rows, buffer).data, rows.count, matrix.cols);
  }
  const Matrix values = read_widened(source(), matrix, rows, buffer);
  if (change.rotated_columns > 0) hadamard_columns(values, change.rotated_columns);
  if (!change.column_order.empty()) gather_columns(values, change.column_order, values);
  return as_rows(values.data, values.rows, values.cols);
}

}  // namespace tare
