#include "transforms/steps/centering.h"

#include <cmath>

#include "base/lists.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/weight_survey.h"
#include "model/weights.h"
#include "transforms/transform.h"

namespace tare {
namespace {

// Grouped-query attention repeats each value head, so several inputs can share a shift.
std::vector<float> shift_per_input(const Site& reader, std::span<const float> shifts) {
  std::vector<float> repeated(reader.linears[0].cols);
  for (int64_t i = 0; i < std::ssize(repeated); ++i) repeated[i] = shifts[reader.absorber->source_of(i)];
  return repeated;
}

std::vector<std::string> shifted_biases(const Site& reader) {
  auto names = mapped(reader.linears, [](const MatrixSpec& linear) { return linear.name("bias"); });
  names.push_back(reader.absorber->bias);
  return names;
}

void center_inputs(const Site& reader, const Transform::Seen& seen, RearrangedWeights& weights) {
  const Absorber& producer = *reader.absorber;
  const int64_t width = reader.linears[0].cols;
  std::vector<float> means(width / producer.repeats);
  for (int64_t i = 0; i < width; ++i) {
    means[producer.source_of(i)] +=
        static_cast<float>(seen.inputs.values[i] / static_cast<double>(seen.inputs.rows * producer.repeats));
  }
  shift_inputs(reader, means, weights);
  const std::vector<float> shifts = shift_per_input(reader, means);
  for (const MatrixSpec& linear : reader.linears) weights.note_shifts(linear, shifts);
  seen.inputs.subtract(shifts);
  seen.cached_values.subtract(means);
}

}  // namespace

bool can_shift(const Site& site) {
  return site.bias && site.role != Role::kExpert && site.absorber && site.absorber->passes_shifts &&
         !site.absorber->bias.empty();
}

void shift_inputs(const Site& reader, std::span<const float> shifts, WeightView& weights) {
  const Absorber& producer = *reader.absorber;
  const std::vector<float> taken = shift_per_input(reader, shifts);
  const std::vector<float> before = read_vector(weights, producer.bias);
  std::vector<float> after = before;
  for (int64_t i = 0; i < std::ssize(taken); ++i) after[producer.row_of(i)] = before[producer.row_of(i)] - taken[i];
  weights.change_vector(producer.bias, std::move(after));
  Buffer memory;
  for (const MatrixSpec& linear : reader.linears) {
    std::vector<float> biases = read_vector(weights, linear.name("bias"));
    for (const Range rows : linear.bands()) {
      const Matrix band = read_widened(weights, linear, rows, memory);
      if (!std::isfinite(amax(band))) refuse_non_finite(*weights.find(linear.weight_name()));
      const std::vector<RowProducts> effects = row_products(band, {taken.data(), band.rows, band.cols, 0});
      for (int64_t i = 0; i < rows.count; ++i) biases[rows.first + i] += static_cast<float>(effects[i].mixed);
    }
    weights.change_vector(linear.name("bias"), std::move(biases));
  }
}

Transform centering_transform() {
  return {.step = kCentering,
          .fits =
              [](const Site& site, const Transform::Neighbours& near) {
                return can_shift(site) && near.reads_alone && !near.touches_floats;
              },
          .changed_tensors = shifted_biases,
          .apply = center_inputs};
}

}  // namespace tare
