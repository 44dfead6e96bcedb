// The scales and the quantized constants of a graph. The simulation runs them, and the written file holds them.
#pragma once

#include "graph/quantize/placement.h"

namespace tare {

// The lists have an entry per input or per output. An entry is empty where the value is not quantized.
struct NodeRounding {
  std::vector<std::optional<TensorGrid>> reads;
  std::vector<SharedConstant> constants;
  std::vector<std::optional<TensorGrid>> writes;
  std::optional<TensorGrid> data_grid;  // This is the grid of the activation that its weights multiply.
  LinearKernel kernel = LinearKernel::kQdq;
  bool shared = false;  // It is the Precision's, for the other kernels.

  // Returns an activation as the node reads it.
  Tensor read(size_t input, const Tensor& value) const;
};

using GraphRounding = std::unordered_map<const Node*, NodeRounding>;

Tensor rounded(const Tensor& tensor, const AffineGrid& grid);

// Returns a pass that fake-quantizes each node as the written file will compute it. Both arguments must outlive it.
GraphPass simulation(const GraphRounding& rounding, NodeRunner& runner);

// Rounds weights to nearest, which needs no data, and keeps the results.
class WeightRounder {
 public:
  WeightRounder(const Structure& structure, bool searches) : structure_(structure), searches_(searches) {}

  SharedConstant rows(const WeightedNode& linear, RowFormat format);
  // Sets the weights of the layers whose kernel is not kQdq, and gives every other node an entry too.
  void add_kernels(const Precisions& precisions, GraphRounding& rounding);

 private:
  SharedConstant blocks(const WeightedNode& linear, const Format& format) const;

  const Structure& structure_;
  bool searches_;
  std::map<std::tuple<std::string, int64_t, RowFormat>, SharedConstant> rows_;  // The key has the name and the axis.
};

// Rounds to nearest. It caches the constants that it has rounded, so that trying more placements costs little.
class Rounder {
 public:
  struct Options {
    bool searches_weight_scales = false;
    bool integer_biases = true;
  };

  Rounder(const GraphContext& context, GraphCalibration& calibration, Options options)
      : context_(context),
        calibration_(calibration),
        options_(options),
        weights_(context.structure, options.searches_weight_scales) {}

  GraphRounding round(const Placement& placement, RangeRule rule);

  // Replaces the node's weights with a matrix whose rows are multiples of their scales.
  void set_weights(const WeightedNode& linear, RowFormat format, const Tensor& matrix, std::vector<float> scales,
                   GraphRounding& rounding) const;
  // Returns the node that adds the linear's bias, and which of its inputs the bias is. The node is null without a bias.
  Links::Use bias_of(const WeightedNode& linear) const;
  void set_bias(const WeightedNode& linear, const Tensor& bias, GraphRounding& rounding) const;

 private:
  void round_weights(const WeightedNode& linear, ElementType type, GraphRounding& rounding);
  bool widen_for_bias(const WeightedNode& linear, const NodeRounding& own, std::vector<float>& scales) const;

  const GraphContext& context_;
  GraphCalibration& calibration_;
  Options options_;
  WeightRounder weights_;
  // The key has the name and the grid.
  std::map<std::tuple<std::string, ElementType, float, int32_t>, SharedConstant> constants_;
  std::unordered_map<std::string, ValueRange> constant_extents_;
};

// Returns the model with its QuantizeLinear and DequantizeLinear nodes. Nodes and unquantized tensors keep their names.
// A quantized output `y` is computed as `y_float`.
OnnxModel with_qdq(const OnnxModel& model, const GraphRounding& rounding);

}  // namespace tare
