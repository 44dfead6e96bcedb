// Which tensors are rounded, to which type, and which share a scale.
#pragma once

#include "graph/quantize/calibration.h"
#include "graph/quantize/precision.h"

namespace tare {

// An input that comes back as an output, to be fed in again at the next step.
struct CacheLoop {
  std::string input;
  std::string output;
};

class Placement {
 public:
  Placement(const Workbench& bench, const GraphCalibration& calibration, const Precisions& precisions);

  // Each is kF32 where nothing is rounded.
  ElementType node_type(const Node& node) const { return node_types_.at(&node); }
  ElementType written_type(const std::string& tensor) const;
  // Of an activation, once it is in the node. It is rounded again if it was written in another type.
  ElementType read_type(const Node& node, size_t input) const;
  ElementType weight_type(const Node& node) const;
  // Whether the node stores this input, a constant that is no weight, on a grid of its own type.
  bool stores(const Node& node, size_t input) const;

  // The tensors whose ranges the scale of this one spans. One that only has others' values is not among them.
  const std::vector<std::string>& sources_of(const std::string& tensor) const { return sources_.at(root(tensor)); }
  std::vector<std::string> all_sources() const;
  const std::vector<CacheLoop>& loops() const { return loops_; }
  // The tensors that get no scale, since it would wipe out a part of them.
  const std::vector<std::string>& uneven() const { return uneven_; }

 private:
  struct Group {
    ValueRange extent;
    double coarsest_scale;
  };

  const Precision& precision_of(const Node& node) const { return precisions_[structure_.layer_of(node)]; }
  bool is_roundable(const std::string& tensor) const;
  ElementType own_type(const Node& node) const;
  ElementType mover_type(const Node& node) const;
  ElementType widest_need(const std::string& tensor, ElementType least) const;
  ElementType output_type(const Node& node, const std::string& output) const;
  void place_output(const Node& node, const std::string& output);
  const std::string& root(const std::string& tensor) const;
  // Gives false, and joins nothing, if one scale of that type would wipe out a tensor of either group.
  bool join(const std::string& first, const std::string& second, ElementType type);
  void join_moved(const Node& node);
  void join_loops(const Workbench& bench);

  const Structure& structure_;
  const GraphCalibration& calibration_;
  Precisions precisions_;
  std::unordered_map<const Node*, ElementType> node_types_;
  std::unordered_map<std::string, ElementType> written_;
  mutable std::unordered_map<std::string, std::string> parents_;  // A union-find forest.
  std::unordered_map<std::string, Group> groups_;                 // By root.
  std::unordered_set<std::string> copies_;
  std::unordered_map<std::string, std::vector<std::string>> sources_;  // By root.
  std::vector<CacheLoop> loops_;
  std::vector<std::string> uneven_;
};

}  // namespace tare
