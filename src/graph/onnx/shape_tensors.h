// The values that decide a shape, a count or an index. A scale would clip them to the samples' range, or tie them.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// It holds while no node is added or removed.
//
// A length, such as the sum of a voice's durations, moves all that follows it, so nothing that it is computed from gets
// a scale. An index is followed back as long as its values serve nothing else, and then to the product before that.
// An order or a comparison is followed only to the product before it: a classifier's ArgMax and a detector's TopK would
// otherwise keep the whole network in floats.
class Steering {
 public:
  Steering(const OnnxModel& model, const Links& links);

  bool holds(const std::string& tensor) const { return tensors_.contains(tensor); }
  // Whether the node reads and writes floats for that reason.
  bool passes(const Node& node) const { return nodes_.contains(&node); }
  // Whether it passes a product.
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
