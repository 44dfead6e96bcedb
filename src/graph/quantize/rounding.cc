#include "graph/quantize/rounding.h"

#include <algorithm>
#include <cmath>

namespace tare {

Tensor rounded(const Tensor& tensor, const AffineGrid& grid) {
  const Tensor out = Tensor::allocate(ElementType::kF32, tensor.shape);
  round_affine(tensor.values(), grid, out.values().data());
  return out;
}

Tensor NodeRounding::read(size_t input, const Tensor& value) const {
  if (kernel == LinearKernel::kDynamic && input == 0)
    return rounded(value, grid_for(extent_of(value.values()), 8, false));
  const std::optional<TensorGrid>& on = reads[input];
  return on ? rounded(value, on->grid) : value;
}

GraphPass simulation(const GraphRounding& rounding, NodeRunner& runner) {
  return {.compute = [&rounding, &runner](const Node& node, std::vector<Tensor> inputs) {
    const NodeRounding& own = rounding.at(&node);
    for (size_t i = 0; i < own.reads.size(); ++i) {
      inputs[i] = own.constants[i] ? own.constants[i]->values : own.read(i, inputs[i]);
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

void Rounder::set_weights(const WeightedNode& linear, RowFormat format, const Tensor& matrix, std::vector<float> scales,
                          GraphRounding& rounding) const {
  NodeRounding& own = rounding.at(linear.node);
  widen_for_bias(linear, own, scales);
  own.constants[linear.weight_input] = kept_with(context_.model, store_rows(linear, matrix, format, std::move(scales)));
}

void Rounder::round_weights(const WeightedNode& linear, ElementType type, GraphRounding& rounding) {
  NodeRounding& own = rounding.at(linear.node);
  const bool multiplies_bytes = own.data_grid && element_bits(own.data_grid->type) == 8 && linear.weight_input == 1;
  const RowFormat format{type, multiplies_bytes && type == ElementType::kS8};
  const SharedConstant known = own.constants[linear.weight_input] = weights_.rows(linear, format);
  if (std::vector<float> scales = known->scales; widen_for_bias(linear, own, scales)) {
    set_weights(linear, format, linear.matrix(), std::move(scales), rounding);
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
      own.constants[i] = known = known ? known : kept_with(model, store_whole(*model.constant(name), on));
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
  weights_.add_kernels(placement.precisions(), rounding);
  return rounding;
}

}  // namespace tare
