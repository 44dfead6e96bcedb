#include "graph/quantize/rounding.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

// Rounds a run of the values into `stored`, from `first` on.
void store_run(std::span<const float> values, const AffineGrid& grid, int64_t first, const StoredConstant& stored) {
  float* points = &stored.values.values()[first];
  round_affine(values, grid, points);
  const auto write = [&]<class Code>(std::span<Code> codes) {
    const float per_unit = 1 / grid.scale;
    // The offset makes the cast, which truncates, round.
    const float offset = static_cast<float>(grid.zero - grid.lowest) + 0.5F;
    std::transform(points, points + values.size(), &codes[first], [=, lowest = grid.lowest](float point) {
      return static_cast<Code>(static_cast<int32_t>((point * per_unit) + offset) + lowest);
    });
  };
  if (element_bits(stored.codes.type) == 8) return write(stored.codes.values<uint8_t>());
  write(stored.codes.values<uint16_t>());
}

SharedConstant store_whole(const Tensor& values, const TensorGrid& on) {
  const auto stored =
      std::make_shared<StoredConstant>(Tensor::allocate(on.type, values.shape), std::vector{on.grid.scale}, 0,
                                       on.grid.zero, Tensor::allocate(ElementType::kF32, values.shape));
  parallel_for(values.size(), 64 * kKiB, [&](int64_t begin, int64_t end) {
    store_run(values.values().subspan(begin, end - begin), on.grid, begin, *stored);
  });
  return stored;
}

// Weights are symmetric in any type; an unsigned one has its zero point in the middle.
SharedConstant store_rows(const WeightedNode& linear, ElementType type, const Tensor& matrix,
                          std::vector<float> scales) {
  const int32_t half = 1 << (element_bits(type) - 1);
  const int32_t zero = is_signed(type) ? 0 : half;
  const auto stored =
      std::make_shared<StoredConstant>(Tensor::allocate(type, matrix.shape), std::move(scales), linear.axis, zero,
                                       Tensor::allocate(ElementType::kF32, matrix.shape));
  const int64_t width = linear.columns();
  parallel_rows(as_matrix(matrix), [&](int64_t row) {
    store_run(matrix.values().subspan(row * width, width), {stored->scales[row], zero, zero - half, zero + half - 1},
              row * width, *stored);
  });
  stored->codes = linear.from_matrix(stored->codes);
  stored->values = linear.from_matrix(stored->values);
  return stored;
}

std::vector<float> scales_of(const Tensor& matrix, ElementType type, bool searches) {
  const ConstMatrix rows = as_matrix(matrix);
  std::vector<float> scales(rows.rows);
  if (searches && element_bits(type) == 8) {
    QuantizedTensor codes;
    encode(as_rows(rows.data, rows.rows, rows.cols), {.format = kInt8Rows, .candidates = all_candidates(kInt8Rows)},
           codes);
    widen_scales(DType::kF32, codes.scales.bytes(), scales);
    return scales;
  }
  parallel_rows(rows, [&](int64_t row) {
    scales[row] =
        grid_for(extent_of(matrix.values().subspan(row * rows.cols, rows.cols)), element_bits(type), true).scale;
  });
  return scales;
}

}  // namespace

Tensor rounded(const Tensor& tensor, const AffineGrid& grid) {
  const Tensor out = Tensor::allocate(ElementType::kF32, tensor.shape);
  round_affine(tensor.values(), grid, out.values().data());
  return out;
}

GraphPass simulation(const GraphRounding& rounding, NodeRunner& runner) {
  return {.compute = [&rounding, &runner](const Node& node, std::vector<Tensor> inputs) {
    const NodeRounding& own = rounding.at(&node);
    for (size_t i = 0; i < own.reads.size(); ++i) {
      if (own.constants[i]) inputs[i] = own.constants[i]->values;
      if (own.reads[i]) inputs[i] = rounded(inputs[i], own.reads[i]->grid);
    }
    std::vector<Tensor> outputs = runner.run(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (own.writes[i]) round_affine(outputs[i].values(), own.writes[i]->grid, outputs[i].values().data());
    }
    return outputs;
  }};
}

Links::Use Rounder::bias_of(const WeightedNode& linear) const {
  if (const Node* add = context_.structure.bias_adder(*linear.node)) return {add, *constant_side(context_.model, *add)};
  const Tensor* bias = context_.model.float_constant(linear.node->input(2));
  const bool fits = bias != nullptr && bias->shape == Shape{linear.outputs} && linear.has_plain_outputs();
  return {fits ? linear.node : nullptr, 2};
}

// Widens the weight scales so that the bias fits in S32. ONNX Runtime also converts a float bias to S32 when it fuses.
bool Rounder::widen_for_bias(const WeightedNode& linear, const NodeRounding& own, std::vector<float>& scales) const {
  const auto [adder, input] = bias_of(linear);
  if (adder == nullptr || !own.data_grid) return false;
  const std::span<const float> bias = context_.model.constant(adder->inputs[input])->values();
  bool widened = false;
  for (size_t i = 0; i < scales.size(); ++i) {
    const float least = std::max(std::abs(bias[i]) * 0x1p-30F, 0x1p-120F) / own.data_grid->grid.scale;
    widened |= scales[i] < least;
    scales[i] = std::max(scales[i], least);
  }
  return widened;
}

void Rounder::set_bias(const WeightedNode& linear, const Tensor& bias, GraphRounding& rounding) const {
  const auto [adder, input] = bias_of(linear);
  NodeRounding& own = rounding.at(adder);
  const SharedConstant& weights = own.constants[1];
  if (adder != linear.node || !options_.integer_biases || !own.data_grid || !weights) {
    own.constants[input] = std::make_shared<StoredConstant>(StoredConstant{.codes = bias, .values = bias});
    return;
  }
  StoredConstant stored{.codes = Tensor::allocate(ElementType::kS32, bias.shape), .values = bias.clone()};
  for (int64_t i = 0; i < bias.size(); ++i) {
    const float scale = stored.scales.emplace_back(own.data_grid->grid.scale * weights->scales[i]);
    const double code =
        std::clamp<double>(std::nearbyint(static_cast<double>(bias.values()[i]) / scale), -INT32_MAX, INT32_MAX);
    stored.codes.values<int32_t>()[i] = static_cast<int32_t>(code);
    stored.values.values()[i] = static_cast<float>(code) * scale;
  }
  own.constants[input] = std::make_shared<StoredConstant>(std::move(stored));
}

void Rounder::set_weights(const WeightedNode& linear, ElementType type, const Tensor& matrix, std::vector<float> scales,
                          GraphRounding& rounding) const {
  NodeRounding& own = rounding.at(linear.node);
  widen_for_bias(linear, own, scales);
  own.constants[linear.weight_input] = store_rows(linear, type, matrix, std::move(scales));
}

void Rounder::round_weights(const WeightedNode& linear, ElementType type, GraphRounding& rounding) {
  const std::string& name = linear.node->inputs[linear.weight_input];
  SharedConstant& known = weights_[{name, linear.axis, type}];
  if (!known) {
    if (is_unbounded(extent_of(linear.weights.values()))) {
      throw Error({.file = context_.model.file,
                   .place = name,
                   .cause = "these weights hold NaN or infinity",
                   .remedy = "export the model again, or keep their layer in FP32"});
    }
    const Tensor matrix = linear.matrix();
    known = store_rows(linear, type, matrix, scales_of(matrix, type, options_.searches_weight_scales));
  }
  NodeRounding& own = rounding.at(linear.node);
  own.constants[linear.weight_input] = known;
  if (std::vector<float> scales = known->scales; widen_for_bias(linear, own, scales)) {
    set_weights(linear, type, linear.matrix(), std::move(scales), rounding);
  }
  if (bias_of(linear).node == linear.node && options_.integer_biases && own.data_grid) {
    set_bias(linear, *context_.model.constant(linear.node->inputs[2]), rounding);
  }
}

GraphRounding Rounder::round(const Placement& placement, RangeRule rule) {
  const OnnxModel& model = context_.model;
  const auto grid_of = [&](const std::string& name, ElementType type) -> std::optional<TensorGrid> {
    if (type == ElementType::kF32) return std::nullopt;
    ValueRange range;
    for (const std::string& source : placement.sources_of(name)) {
      const Tensor* constant = model.constant(source);
      if (constant != nullptr && !constant_extents_.contains(source))
        constant_extents_[source] = extent_of(constant->values());
      range = hull(range, constant != nullptr ? constant_extents_[source] : calibration_.range(source, rule, type));
    }
    return TensorGrid{type, grid_for(range, element_bits(type), is_signed(type))};
  };
  GraphRounding rounding;
  for (const Node* node : context_.structure.links.nodes()) {
    NodeRounding& own = rounding[node];
    own.constants.resize(node->inputs.size());
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const std::string& name = node->inputs[i];
      const ElementType type = placement.read_type(*node, i);
      own.reads.push_back(type != placement.written_type(name) ? grid_of(name, type) : std::nullopt);
      if (!placement.stores(*node, i)) continue;
      const TensorGrid on = *grid_of(name, placement.node_type(*node));
      SharedConstant& known = constants_[{name, on.type, on.grid.scale, on.grid.zero}];
      own.constants[i] = known = known ? known : store_whole(*model.constant(name), on);
    }
    for (const std::string& output : node->outputs)
      own.writes.push_back(grid_of(output, placement.written_type(output)));
    const std::optional<WeightedNode> linear = as_weighted(model, *node);
    if (!linear || placement.weight_type(*node) == ElementType::kF32 || !calibration_.was_seen(node->outputs[0]))
      continue;
    const size_t data = linear->data_input();
    own.data_grid = grid_of(node->inputs[data], placement.read_type(*node, data));
    round_weights(*linear, placement.weight_type(*node), rounding);
  }
  return rounding;
}

}  // namespace tare
