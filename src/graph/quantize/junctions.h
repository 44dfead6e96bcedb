// The places where a tensor's channels can be scaled, with something to make up for it.
#pragma once

#include "graph/onnx/linear.h"
#include "graph/quantize/placement.h"

namespace tare {

// A tensor that linears read.
struct Junction {
  std::string tensor;
  std::vector<WeightedNode> linears;
  std::vector<Links::Use> residuals;  // Adds, which need it as it was.
  std::vector<Links::Use> absorbers;  // Constants whose channels can take the divisors. Empty if there are none.

  int64_t axis() const { return linears[0].input_axis(); }
  bool slides() const { return linears[0].weights.rank() > 2; }
};

// Residual Adds whose sums only norms and each other read.
struct ResidualStream {
  struct Operand {
    Links::Use use;
    std::vector<Links::Use> absorbers;
  };

  std::vector<std::string> sums;
  std::vector<Operand> operands;  // Those that are none of the sums.
};

std::vector<Junction> find_junctions(const Workbench& bench, const Placement& placement, bool of_matrices,
                                     bool of_convolutions);
std::vector<ResidualStream> find_streams(const Workbench& bench, const Placement& placement);

// Whether the node is a norm, or a part of one.
bool normalizes(const Structure& structure, const Node& node);

}  // namespace tare
