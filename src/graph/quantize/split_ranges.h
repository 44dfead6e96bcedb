// Tensors that hold parts of very different ranges, as a detector's boxes and scores. One scale for all of such a
// tensor would leave the narrowest part with a code or two.
#pragma once

#include <array>

#include "graph/onnx/layers.h"
#include "graph/onnx/operators.h"
#include "kernels/affine.h"

namespace tare {

class Parts {
 public:
  using Extents = std::unordered_map<std::string, ValueRange>;

  Parts() = default;
  // `extents` has the activations and constants that can have a scale.
  Parts(const Structure& structure, Extents extents);

  // Whether the tensor's own range, in that type, keeps every part. `user` is the kind of node that reads it. Its
  // maker counts as one that moves it, since all readers then get what was rounded.
  bool survive(const std::string& tensor, ElementType type, OpKind user) const;
  // The largest scale that it may share with other tensors.
  double coarsest_scale(const std::string& tensor) const { return limit(tensor, OpKind::kComputes); }
  ValueRange extent(const std::string& tensor) const;

 private:
  // The span of a tensor's narrowest part. Each way of counting parts includes those before it.
  enum Way : uint8_t { kSideBySide, kDrowned, kAny, kWays };
  using Spans = std::array<double, kWays>;

  double span(const std::string& tensor) const;
  Spans narrowest(const std::string& tensor) const;
  double limit(const std::string& tensor, OpKind user) const;
  void find_parts(const Structure& structure, const Graph& graph);
  Spans parts_of(const Structure& structure, const Node& node, const std::string& output) const;
  Spans parts_of_sum(const std::vector<std::string>& addends, double own) const;
  void find_needs(const Structure& structure);

  Extents extents_;
  std::unordered_set<std::string> given_out_;  // The outputs, and what is only moved to them.
  std::unordered_map<std::string, Spans> narrowest_;
  // The largest scales that spare what is later cut from a tensor: for the nodes that move it, and for all but
  // products.
  std::unordered_map<std::string, double> moved_limits_;
  std::unordered_map<std::string, double> computed_limits_;
};

}  // namespace tare
