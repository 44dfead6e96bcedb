// Finds the tensors that decide a shape, a count or an index. They stay in floats, since quantizing would clip them to
// the calibration range, or create ties.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// The search goes backwards from each such use, and how far depends on the use. Adding or removing a node invalidates
// the result.
// A length, such as the sum of a speech model's durations, shifts everything after it, so nothing that it is computed
// from is quantized. An index is followed as long as its values have no other use, and then to the preceding matrix
// product. An ordering or a comparison is followed only to the preceding product: a classifier's ArgMax and a
// detector's TopK would otherwise keep the whole network in floats.
class ShapeTensors {
 public:
  ShapeTensors(const OnnxModel& model, const Links& links);

  bool contains(const std::string& tensor) const { return tensors_.contains(tensor); }
  // Whether the node's inputs and outputs stay in floats for that reason.
  bool keeps_float(const Node& node) const { return nodes_.contains(&node); }
  // Whether one of those nodes is a matrix product or a convolution.
  bool has_products() const;

 private:
  enum class Goal : uint8_t { kOrder, kIndex, kLength };

  void reach(const std::string& tensor, Goal goal);
  void follow(const Node& node, const std::string& output, Goal goal);
  void start_at(const OnnxModel& model, const Links& links, const Node& node);

  std::unordered_map<std::string, Goal> tensors_;
  std::unordered_set<const Node*> nodes_;
  std::vector<std::string> open_;
};

}  // namespace tare
