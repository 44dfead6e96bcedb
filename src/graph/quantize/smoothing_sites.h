// Finds the places where a tensor's channels can be rescaled without changing what the graph computes.
#pragma once

#include "graph/onnx/linear.h"
#include "graph/quantize/placement.h"

namespace tare {

// A tensor that linears read. Its channels are divided, and the linears' input channels are multiplied to match.
struct SmoothingSite {
  std::string tensor;
  std::vector<WeightedNode> linears;
  std::vector<Links::Use> residuals;  // These Adds need the tensor unscaled.
  std::vector<Links::Use> absorbers;  // The divisors can be folded into these constants. There may be none.

  int64_t axis() const { return linears[0].input_axis(); }
  bool is_convolution() const { return linears[0].weights.rank() > 2; }
};

// A chain of residual Adds whose sums are read only by norms and by each other.
struct ResidualStream {
  struct Operand {
    Links::Use use;
    std::vector<Links::Use> absorbers;
  };

  std::vector<std::string> sums;
  std::vector<Operand> operands;  // These are the Adds' inputs that are not among the sums.
};

std::vector<SmoothingSite> find_smoothing_sites(const GraphContext& context, const Placement& placement,
                                                bool of_matrices, bool of_convolutions);
std::vector<ResidualStream> find_residual_streams(const GraphContext& context, const Placement& placement);

// Whether the node is a norm, or a part of one.
bool normalizes(const Structure& structure, const Node& node);

}  // namespace tare
