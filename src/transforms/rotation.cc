#include "transforms/rotation.h"

#include "kernels/permute.h"
#include "model/weights.h"

namespace tare {
namespace {

int64_t power_of_two_in(int64_t size) { return size & -size; }

}  // namespace

int64_t rotation_size(const Site& site) {
  const bool attends = site.role == Role::kAttention || site.role == Role::kLatentAttention;
  if (!attends || !site.absorber || !site.absorber->linear || site.absorber->gated) return 0;
  const int64_t size = power_of_two_in(site.absorber->head_size);
  return size > 1 ? size : 0;
}

void rotate_values(const Site& reader, RearrangedWeights& weights) {
  const Absorber& values = *reader.absorber;
  weights.change(reader.linears[0]).rotated_columns = rotation_size(reader);
  weights.change(*values.linear).rotated_rows = reader.absorber;
  if (values.bias.empty()) return;
  std::vector<float> biases = read_vector(weights, values.bias);
  rotate_value_heads(values, {biases.data(), std::ssize(biases), 1});
  weights.change_vector(values.bias, std::move(biases));
}

void rotate_value_heads(const Absorber& values, Matrix rows) {
  hadamard_rows(rows.with_rows({values.first_row, rows.rows - values.first_row}), power_of_two_in(values.head_size),
                values.head_size, values.head_stride);
}

}  // namespace tare
