// A small ONNX model with a scalar reference, for the tests of graph/.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "graph/onnx/graph.h"
#include "graph/onnx/opsets.h"

namespace tare {

using Floats = std::vector<float>;

inline Floats normal_values(int64_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline Floats values_of(const Tensor& tensor) { return {tensor.values().begin(), tensor.values().end()}; }

inline Port float_port(const std::string& name, const Shape& shape) {
  std::vector<Dimension> dimensions;
  for (const int64_t size : shape) dimensions.push_back({size});
  return {name, ElementType::kF32, dimensions};
}

// Returns in x weights^T + bias, where `weights` has a row for each entry of `bias`.
inline Floats scalar_linear(const Floats& in, const Floats& weights, const Floats& bias) {
  const size_t width = weights.size() / bias.size();
  Floats out;
  for (size_t first = 0; first < in.size(); first += width) {
    for (size_t row = 0; row < bias.size(); ++row) {
      double sum = bias[row];
      for (size_t col = 0; col < width; ++col)
        sum += static_cast<double>(in[first + col]) * weights[(row * width) + col];
      out.push_back(static_cast<float>(sum));
    }
  }
  return out;
}

inline Floats scalar_relu(Floats values) {
  for (float& value : values) value = std::max(value, 0.0F);
  return values;
}

// y = Gemm(Relu(Gemm(x))).
struct TwoLayerMlp {
  static constexpr int64_t kRows = 16;
  static constexpr int64_t kInputs = 12;
  static constexpr int64_t kHidden = 32;
  static constexpr int64_t kOutputs = 6;

  Floats up = normal_values(kHidden * kInputs, 1);
  Floats up_bias = normal_values(kHidden, 2);
  Floats down = normal_values(kOutputs * kHidden, 3);
  Floats down_bias = normal_values(kOutputs, 4);

  OnnxModel model() const {
    const std::map<std::string, Attribute> transposed{{"transB", int64_t{1}}};
    return {.graph = {.inputs = {float_port("x", {kRows, kInputs})},
                      .outputs = {float_port("y", {kRows, kOutputs})},
                      .nodes = {{"Gemm", {"x", "up", "up_bias"}, {"sum"}, transposed, "first"},
                                {"Relu", {"sum"}, {"hidden"}, {}, "relu"},
                                {"Gemm", {"hidden", "down", "down_bias"}, {"y"}, transposed, "second"}}},
            .constants = {{"up", Tensor::floats({kHidden, kInputs}, up)},
                          {"up_bias", Tensor::floats({kHidden}, up_bias)},
                          {"down", Tensor::floats({kOutputs, kHidden}, down)},
                          {"down_bias", Tensor::floats({kOutputs}, down_bias)}},
            .opsets = {{"", kSixteenBitOpset}}};
  }

  Floats hidden(const Floats& x) const { return scalar_relu(scalar_linear(x, up, up_bias)); }
  Floats output(const Floats& x) const { return scalar_linear(hidden(x), down, down_bias); }
};

}  // namespace tare
