// Every grid and every code of a quantized graph: what the simulation runs, and what the file then holds.
#pragma once

#include "formats/format.h"
#include "graph/onnx/linear.h"
#include "graph/quantize/placement.h"

namespace tare {

struct TensorGrid {
  ElementType type;
  AffineGrid grid;

  bool operator==(const TensorGrid&) const = default;
};

struct StoredConstant {
  Tensor codes;               // Of the type kF32 for a constant that has only been changed.
  std::vector<float> scales;  // One, or one along `axis`.
  int64_t axis = 0;
  int32_t zero = 0;
  Tensor values;  // What the codes stand for.
};

using SharedConstant = std::shared_ptr<const StoredConstant>;

// By input and by output. Each is empty where the node takes or gives the value as it is.
struct NodeRounding {
  std::vector<std::optional<TensorGrid>> reads;
  std::vector<SharedConstant> constants;
  std::vector<std::optional<TensorGrid>> writes;
  std::optional<TensorGrid> data_grid;  // Of the data that meets its weights.
};

using GraphRounding = std::unordered_map<const Node*, NodeRounding>;

Tensor rounded(const Tensor& tensor, const AffineGrid& grid);

// Computes each node as the written file will. Both must outlive it.
GraphPass simulation(const GraphRounding& rounding, NodeRunner& runner);

// Rounds to nearest. It remembers the constants that it has rounded, so that more placements cost little.
class Rounder {
 public:
  struct Options {
    bool searches_weight_scales = false;
    bool integer_biases = true;
  };

  Rounder(const Workbench& bench, GraphCalibration& calibration, Options options)
      : bench_(bench), calibration_(calibration), options_(options) {}

  GraphRounding round(const Placement& placement, RangeRule rule);

  // In place of the node's weights: a matrix whose rows are multiples of their scales.
  void set_weights(const WeightedNode& linear, ElementType type, const Tensor& matrix, std::vector<float> scales,
                   GraphRounding& rounding) const;
  // The node that adds the linear's bias, and that input of it. The node is null if there is none.
  Links::Use bias_of(const WeightedNode& linear) const;
  void set_bias(const WeightedNode& linear, const Tensor& bias, GraphRounding& rounding) const;

 private:
  void round_weights(const WeightedNode& linear, ElementType type, GraphRounding& rounding);
  bool widen_for_bias(const WeightedNode& linear, const NodeRounding& own, std::vector<float>& scales) const;

  const Workbench& bench_;
  GraphCalibration& calibration_;
  Options options_;
  std::map<std::tuple<std::string, int64_t, ElementType>, SharedConstant> weights_;           // By name and axis.
  std::map<std::tuple<std::string, ElementType, float, int32_t>, SharedConstant> constants_;  // By name and grid.
  std::unordered_map<std::string, ValueRange> constant_extents_;
};

inline constexpr Format kInt8Rows{.element = kInt8, .block = kWholeRow};

}  // namespace tare
