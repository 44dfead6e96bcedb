#include "transforms/channel_order.h"

#include <algorithm>

#include "methods/smoothing.h"
#include "methods/weight_survey.h"
#include "model/weights.h"

namespace tare {

void reorder_channels(const Site& producer, const Site& reader, const std::vector<int64_t>& order,
                      RearrangedWeights& weights) {
  const int64_t width = std::ssize(order);
  weights.change(reader.linears[0]).column_order.assign(order.begin(), order.end());
  for (const MatrixSpec& linear : producer.linears) {
    std::vector<int32_t>& rows = weights.change(linear).row_order;
    rows.resize(linear.rows);
    for (int64_t row = 0; row < linear.rows; ++row) {
      rows[row] = static_cast<int32_t>((row / width * width) + order[row % width]);
    }
    if (!producer.bias) continue;
    const std::vector<float> before = read_vector(weights, linear.name("bias"));
    std::vector<float> biases(before.size());
    std::ranges::transform(rows, biases.begin(), [&](int32_t row) { return before[row]; });
    weights.change_vector(linear.name("bias"), std::move(biases));
  }
}

void sort_channels(const Site& producer, const Site& reader, Channels& inputs, RearrangedWeights& weights) {
  const std::vector<int64_t> order = choose_order(inputs, WeightSurvey({reader.linears.data()}, weights).columns);
  reorder_channels(producer, reader, order, weights);
  inputs.reorder(order);
}

}  // namespace tare
