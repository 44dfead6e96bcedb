#include "transforms/rearranged_weights.h"

#include "base/lists.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/permute.h"
#include "methods/weight_survey.h"
#include "model/weights.h"
#include "transforms/steps/rotation.h"

namespace tare {

void RearrangedWeights::reorder_channels(const Site& producer, const Site& reader, const std::vector<int64_t>& order) {
  const int64_t width = std::ssize(order);
  change(reader.linears[0]).column_order.assign(order.begin(), order.end());
  for (const MatrixSpec& linear : producer.linears) {
    std::vector<int32_t>& rows = change(linear).row_order;
    rows.resize(linear.rows);
    for (int64_t row = 0; row < linear.rows; ++row) {
      rows[row] = static_cast<int32_t>((row / width * width) + order[row % width]);
    }
    if (!producer.bias) continue;
    const std::vector<float> before = read_vector(*this, linear.name("bias"));
    change_vector(linear.name("bias"), mapped(rows, [&](int32_t row) { return before[row]; }));
  }
}

LinearBasis RearrangedWeights::basis_of(const MatrixSpec& matrix) const {
  LinearBasis basis{.inputs = matrix.cols, .outputs = matrix.rows};
  if (shifts_.contains(matrix.module)) basis.input_shifts = shifts_.at(matrix.module);
  if (!changes(matrix)) return basis;
  const Change& change = changes_.at(matrix.module);
  basis.input_rotation = change.rotated_columns;
  if (change.rotated_rows) basis.output_rotation = head_rotation(*change.rotated_rows);
  return basis;
}

void RearrangedWeights::restore() {
  changes_.clear();
  shifts_.clear();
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
