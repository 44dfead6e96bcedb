// Finds tensors whose parts have very different ranges, such as a detector's boxes and scores. One scale for such a
// tensor would leave its narrowest part with only a code or two.
#pragma once

#include <array>

#include "graph/onnx/layers.h"
#include "graph/onnx/operators.h"
#include "kernels/affine.h"

namespace tare {

class SplitRanges {
 public:
  using Extents = std::unordered_map<std::string, ValueRange>;

  SplitRanges() = default;
  // `extents` has the activations and constants that can have a scale. Those include 0, which the
  // `output_spans` of the graph's outputs need not.
  SplitRanges(const Structure& structure, Extents extents, const std::vector<float>& output_spans);

  // Whether one scale of that type, over the tensor's own range, resolves every part. `user` is the kind of node that
  // reads it. For its producer pass kDataMovement, since all consumers then get the quantized values.
  bool fits_one_scale(const std::string& tensor, ElementType type, OpKind user) const;
  // Returns the largest scale that the tensor may share with others.
  double coarsest_scale(const std::string& tensor) const { return limit(tensor, OpKind::kArithmetic); }
  ValueRange extent(const std::string& tensor) const { return find_or(extents_, tensor, {}); }

 private:
  // Spans holds the width of a tensor's narrowest part, under three definitions of a part that each include the one
  // before: values that were concatenated, a small addend of a sum too, and a channel with small factors too.
  enum PartKind : uint8_t { kConcatenated, kSummed, kScaled, kPartKinds };
  using Spans = std::array<double, kPartKinds>;

  double span(const std::string& tensor) const;
  Spans narrowest(const std::string& tensor) const;
  double limit(const std::string& tensor, OpKind user) const;
  void find_parts(const Structure& structure, const Graph& graph);
  Spans parts_of(const Structure& structure, const Node& node, const std::string& output) const;
  Spans parts_of_sum(const std::vector<std::string>& addends, double own) const;
  void find_needs(const Structure& structure);

  Extents extents_;
  std::unordered_set<std::string> graph_outputs_;  // These include what reaches an output by data movement alone.
  std::unordered_map<std::string, Spans> narrowest_;
  // These are the largest scales that preserve what is later sliced from a tensor. The first applies to data movement,
  // and the second to everything but products.
  std::unordered_map<std::string, double> moved_limits_;
  std::unordered_map<std::string, double> computed_limits_;
};

}  // namespace tare
