#include "transforms/steps/channel_order.h"

#include "base/lists.h"
#include "methods/smoothing.h"
#include "methods/weight_survey.h"
#include "model/weights.h"
#include "transforms/transform.h"

namespace tare {
namespace {

std::vector<std::string> reordered_tensors(const Site& reader, const Site* producer) {
  std::vector<std::string> names{reader.linears[0].weight_name()};
  for (const MatrixSpec& linear : producer->linears) append(names, {linear.weight_name(), linear.name("bias")});
  return names;
}

void sort_channels(const Site& reader, const Site* producer, const Transform::Seen& seen, RearrangedWeights& weights) {
  const std::vector<int64_t> order = choose_order(seen.inputs, WeightSurvey({reader.linears.data()}, weights).columns);
  reorder_channels(*producer, reader, order, weights);
  seen.inputs.reorder(order);
}

}  // namespace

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
    weights.change_vector(linear.name("bias"), mapped(rows, [&](int32_t row) { return before[row]; }));
  }
}

Transform channel_order_transform() {
  return {.step = kChannelOrder,
          .fits = [](const Site& site,
                     const Transform::Neighbours& near) { return site.elementwise && near.follows_quantized; },
          .changed_tensors = reordered_tensors,
          .apply = sort_channels,
          .mixed_rows = [](const Site& /*site*/, const Site* producer) { return producer->linears.data(); }};
}

}  // namespace tare
