// Decides where QuantizeLinear nodes go: which tensors are quantized, to which type, and which share a scale.
#pragma once

#include "graph/quantize/calibration.h"
#include "graph/quantize/precision.h"

namespace tare {

// A state such as a KV cache: an input that comes back as an output, to be fed in again at the next step.
struct CacheLoop {
  std::string input;
  std::string output;
};

class Placement {
 public:
  Placement(const GraphContext& context, const GraphCalibration& calibration, const Precisions& precisions);

  const Precisions& precisions() const { return precisions_; }
  const Precision& precision_of(const Node& node) const { return precisions_[structure_.layer_of(node)]; }

  // Each of these returns kF32 where nothing is quantized.
  ElementType node_type(const Node& node) const { return node_types_.at(&node); }
  ElementType written_type(const std::string& tensor) const { return find_or(written_, tensor, ElementType::kF32); }
  // The node reads an activation in this type. The activation is requantized if it was written in another.
  ElementType read_type(const Node& node, size_t input) const;
  ElementType weight_type(const Node& node) const;
  // Whether this input is a constant, other than a weight, that is stored quantized in the node's type.
  bool stores(const Node& node, size_t input) const;

  // Returns the tensors whose ranges this tensor's scale must cover. Copies of other tensors are not among them.
  const std::vector<std::string>& sources_of(const std::string& tensor) const { return sources_.at(root(tensor)); }
  std::vector<std::string> all_sources() const;
  const std::vector<CacheLoop>& loops() const { return loops_; }
  // These tensors stay in floats, since one scale would wipe out a narrow part of their range.
  const std::vector<std::string>& uneven() const { return uneven_; }

 private:
  struct Group {
    ValueRange extent;
    double coarsest_scale;
  };

  bool is_quantizable(const std::string& tensor) const;
  ElementType own_type(const Node& node) const;
  ElementType movement_type(const Node& node) const;
  ElementType widest_need(const std::string& tensor, ElementType least) const;
  ElementType output_type(const Node& node, const std::string& output) const;
  void place_output(const Node& node, const std::string& output);
  const std::string& root(const std::string& tensor) const;
  // Makes two tensors share a scale. Returns false, and joins nothing, if that would wipe out a tensor of either group.
  bool join(const std::string& first, const std::string& second, ElementType type);
  void join_moved(const Node& node);
  void join_loops(const GraphContext& context);

  const Structure& structure_;
  const GraphCalibration& calibration_;
  Precisions precisions_;
  std::unordered_map<const Node*, ElementType> node_types_;
  std::unordered_map<std::string, ElementType> written_;
  // This is a union-find forest of the tensors that share a scale.
  mutable std::unordered_map<std::string, std::string> parents_;
  std::unordered_map<std::string, Group> groups_;  // The key is a root.
  std::unordered_set<std::string> copies_;
  std::unordered_map<std::string, std::vector<std::string>> sources_;  // The key is a root.
  std::vector<CacheLoop> loops_;
  std::vector<std::string> uneven_;
};

}  // namespace tare
