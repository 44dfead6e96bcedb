#include "transforms/basis.h"

#include "base/lists.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/permute.h"
#include "kernels/rows.h"

namespace tare {

std::vector<float> LinearBasis::change_columns(Matrix values) const {
  if (input_rotation > 0) hadamard_columns(values, input_rotation);
  std::vector<float> taken(values.rows);
  if (!input_shifts.empty())
    taken =
        mapped<float>(row_products(values, {input_shifts.data(), values.rows, values.cols, 0}), &RowProducts::mixed);
  if (!input_divisors.empty()) scale_columns(values, input_divisors, values);
  return taken;
}

void LinearBasis::change_rows(Matrix values) const {
  if (const auto& [size, first, head_size, stride] = output_rotation; size > 0)
    hadamard_rows(values.with_rows({first, values.rows - first}), size, head_size, stride);
  scale_rows(values, output_factors);
}

}  // namespace tare
