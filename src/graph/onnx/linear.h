// Conv, ConvTranspose, Gemm and MatMul with constant weights, each seen as a matrix with one row per output channel.
#pragma once

#include "base/matrix.h"
#include "graph/onnx/graph.h"

namespace tare {

struct WeightedNode {
  const Node* node;
  Tensor weights;
  size_t weight_input;  // The other of the node's first two inputs is the data.
  int64_t axis;         // The weights have their output channels on this axis.
  int64_t outputs;
  int64_t groups;

  size_t data_input() const { return 1 - weight_input; }
  int64_t columns() const { return weights.size() / outputs; }
  bool takes_bias() const { return node->op != "MatMul"; }
  // Whether each row makes one channel of the result, with no factor on it or on its bias.
  bool has_plain_outputs() const;
  // Whether the result is the product of the matrix with rows of the data.
  bool has_rows() const { return node->op != "ConvTranspose"; }
  // These are the channel axes of the input and of the output, counted from the end: 1 is the last axis.
  int64_t input_axis() const;
  int64_t output_axis() const;

  Tensor matrix() const;                         // [outputs, columns]
  Tensor from_matrix(const Tensor& rows) const;  // It undoes matrix(), for any element type.
  Tensor with_outputs_scaled(std::span<const float> factors) const;
  Tensor with_inputs_scaled(std::span<const float> factors) const;
  // Returns the weights as a matrix with one column per input channel.
  Tensor by_input_channel() const;
  // Whether a row's scale, which follows its largest weights, could round all the weights of one input channel to zero.
  bool has_uneven_inputs() const;

  // Returns the input as rows of [groups x columns] (im2col, for a convolution). If there are more than `most` rows,
  // `seed` picks a sample of them.
  Tensor rows_of(const Tensor& data, int64_t most, uint64_t seed) const;
};

std::optional<WeightedNode> as_weighted(const OnnxModel& model, const Node& node);

// [outer, channels, inner] becomes [outer x inner, channels], where the channels are at `axis` from the end.
Tensor channels_last(const Tensor& tensor, int64_t axis);

inline Matrix as_matrix(const Tensor& tensor) { return {tensor.values().data(), tensor.shape[0], tensor.shape[1]}; }

}  // namespace tare
