#include "audit/graph_weights.h"

#include "base/sizes.h"
#include "base/threads.h"
#include "graph/onnx/layers.h"

namespace tare {

std::optional<WeightedNode> QuantizedLinear::view(const Tensor& values) const {
  if (values.size() == 0) return std::nullopt;
  return as_weighted({.constants = {{plain.inputs[weight_input], as_f32(values)}}}, plain);
}

std::optional<Tensor> GraphWeights::value_of(const std::string& name, int depth) {
  constexpr int kDeepest = 5;
  if (name.empty()) return Tensor();
  if (const Tensor* constant = model.constant(name)) return *constant;
  const Node* node = links.producer(name);
  if (node == nullptr || depth == kDeepest || node->inputs.size() > 3 || node->outputs.size() != 1) return std::nullopt;
  if (!node->op.ends_with("uantizeLinear") && !node->is_any({"Cast", "Identity", "Mul", "Reshape", "Transpose"}))
    return std::nullopt;
  std::vector<Tensor> inputs;
  for (const std::string& input : node->inputs) {
    std::optional<Tensor> value = value_of(input, depth + 1);
    if (!value) return std::nullopt;
    inputs.push_back(*std::move(value));
  }
  return runner_.run(*node, inputs)[0];
}

const Node* GraphWeights::decoder_of(const std::string& name) const {
  const Node* node = links.producer(name);
  return node != nullptr && node->op == "DequantizeLinear" ? node : nullptr;
}

// The weights come from a DequantizeLinear, or from a Mul of scales and a Cast of codes.
std::optional<QuantizedLinear> GraphWeights::in_floats(const Node& node) {
  for (const size_t side : {1, 0}) {
    const std::optional<Tensor> weights = node.input(side).empty() ? std::nullopt : value_of(node.input(side));
    if (!weights || (side == 0 && !node.is("MatMul"))) continue;
    QuantizedLinear linear{node, side, node.inputs[side], as_f32(*weights)};
    while (const Node* maker = links.producer(linear.codes_name)) {
      if (maker->op == "DequantizeLinear" || maker->is("Mul")) linear.scales = value_of(maker->input(1)).value();
      linear.codes_name = maker->input(0);
    }
    const Node* decoder = decoder_of(node.inputs[side]);
    const Node* data = decoder_of(node.input(1 - side));
    const Tensor* data_zero = data != nullptr ? model.constant(data->input(2)) : nullptr;
    if (side == 1 && decoder != nullptr && data != nullptr &&
        (data_zero == nullptr || element_bits(data_zero->type) == 8))
      linear.codes = value_of(decoder->input(0)).value();
    return linear.scales.type != ElementType::kNone ? std::optional(linear) : std::nullopt;
  }
  return std::nullopt;
}

// An Integer operator's sums are cast, and multiplied by the product of the input's scale and the weights'.
std::string GraphWeights::scales_after(const Node& node) const {
  const Node* cast = links.only_reader(node.outputs[0]);
  const Node* mul = cast != nullptr ? links.only_reader(cast->outputs[0]) : nullptr;
  const Node* both = mul != nullptr ? links.producer(mul->input(mul->input(0) == cast->outputs[0] ? 1 : 0)) : nullptr;
  const std::optional<size_t> side = both != nullptr && both->is("Mul") ? constant_side(model, *both) : std::nullopt;
  return side ? both->inputs[*side] : "";
}

std::optional<QuantizedLinear> GraphWeights::in_integers(const Node& node, size_t codes, const std::string& scales,
                                                         size_t zero) {
  const std::optional<Tensor> stored = value_of(node.input(codes));
  const std::optional<Tensor> zeros = value_of(node.input(zero));
  if (!stored || !zeros || node.input(codes).empty() || model.constant(scales) == nullptr) return std::nullopt;
  const bool slides = node.op.find("Conv") != std::string::npos;
  const char* product = node.op == "QGemm" ? "Gemm" : "MatMul";
  const bool has_outputs_first = slides || node.get<int64_t>("transB", 0) != 0;
  QuantizedLinear linear{.plain = {slides ? "Conv" : product, {"x", "w"}, node.outputs, node.attributes, node.name},
                         .codes_name = node.inputs[codes],
                         .scales = as_f32(*model.constant(scales)),
                         .codes = *stored};
  // Scales and zero points are one for all, or one for each output channel.
  const auto apply = [&](const char* op, const Tensor& first, const Tensor& second) {
    Tensor flat = as_f32(second);
    Shape shape(has_outputs_first ? std::max<int64_t>(stored->rank(), 1) : 1, 1);
    shape[0] = flat.size();
    flat.shape = shape;
    return runner_.run({op, {"a", "b"}, {"c"}, {}, node.name}, {first, flat})[0];
  };
  linear.weights = as_f32(*stored);
  if (zeros->type != ElementType::kNone) linear.weights = apply("Sub", linear.weights, *zeros);
  linear.weights = apply("Mul", linear.weights, linear.scales);
  return linear;
}

// store_blocks() gives the layout. Without zero points, each is the middle code.
std::optional<QuantizedLinear> GraphWeights::in_blocks(const Node& node) const {
  const auto size = [&](const char* name) { return std::clamp<int64_t>(node.get<int64_t>(name, 4), 1, INT32_MAX); };
  const int64_t bits = std::min<int64_t>(size("bits"), 8);
  const int64_t block = size("block_size");
  const int64_t across = divide_up(size("K"), block);
  const Tensor* codes = model.constant(node.input(1));
  const Tensor* scales = model.constant(node.input(2));
  const Tensor* zeros = model.constant(node.input(3));
  const auto holds = [&](const Tensor* packed, int64_t in_row) {
    return packed != nullptr && packed->type == ElementType::kU8 &&
           packed->size() == size("N") * divide_up(in_row * bits, 8);
  };
  if (8 % bits != 0 || !holds(codes, across * block) || scales == nullptr || scales->size() != size("N") * across ||
      (!node.input(3).empty() && !holds(zeros, across)) || !node.input(4).empty())
    return std::nullopt;
  QuantizedLinear linear{.plain = {"Gemm", {"x", "w"}, node.outputs, {{"transB", int64_t{1}}}, node.name},
                         .codes_name = node.inputs[1],
                         .weights = Tensor::allocate(ElementType::kF32, {size("N"), size("K")}),
                         .scales = as_f32(*scales)};
  if (!linear.scales.is_f32()) return std::nullopt;
  const auto row_of = [&](const Tensor& packed, int64_t row) {
    return packed.values<uint8_t>().data() + (row * (packed.size() / size("N")));
  };
  const auto unpack = [&](const uint8_t* row, int64_t i) {
    return (row[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  };
  const Matrix matrix = as_matrix(linear.weights);
  parallel_rows(matrix, [&](int64_t row) {
    const uint8_t* own = row_of(*codes, row);
    for (const Range part : cut(matrix.cols, block)) {
      const int zero = zeros != nullptr ? unpack(row_of(*zeros, row), part.first / block) : 1 << (bits - 1);
      const float scale = linear.scales.values()[(row * across) + (part.first / block)];
      for (int64_t col = part.first; col < part.end(); ++col)
        matrix.row(row)[col] = static_cast<float>(unpack(own, col) - zero) * scale;
    }
  });
  return linear;
}

std::optional<QuantizedLinear> GraphWeights::linear_of(const Node& node) {
  if (node.is_any({"Conv", "ConvTranspose", "Gemm", "MatMul"})) return in_floats(node);
  if (node.is_any({"ConvInteger", "MatMulInteger"})) return in_integers(node, 1, scales_after(node), 3);
  if (node.is_any({"QLinearConv", "QLinearMatMul"}) || node.op == "QGemm")
    return in_integers(node, 3, node.input(4), 5);
  return node.op == "MatMulNBits" ? in_blocks(node) : std::nullopt;
}

}  // namespace tare
