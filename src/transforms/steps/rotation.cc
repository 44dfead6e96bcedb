#include "transforms/steps/rotation.h"

#include "model/weights.h"
#include "transforms/transform.h"

namespace tare {
namespace {

int64_t power_of_two_in(int64_t size) { return size & -size; }

std::vector<std::string> rotated_tensors(const Site& reader) {
  return {reader.absorber->tensor, reader.absorber->bias, reader.linears[0].weight_name()};
}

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

LinearBasis::HeadRotation head_rotation(const Absorber& values) {
  return {power_of_two_in(values.head_size), values.first_row, values.head_size, values.head_stride};
}

void rotate_value_heads(const Absorber& values, Matrix rows) {
  LinearBasis{.output_rotation = head_rotation(values)}.change_rows(rows);
}

Transform rotation_transform() {
  return {.step = kRotation,
          .fits = [](const Site& site,
                     const Transform::Neighbours& near) { return rotation_size(site) > 0 && !near.touches_floats; },
          .changed_tensors = rotated_tensors,
          .apply = [](const Site& site, const auto& /*seen*/, auto& weights) { rotate_values(site, weights); },
          .mixed_rows = [](const Site& site) { return &*site.absorber->linear; }};
}

}  // namespace tare
