// Runs a graph one node at a time, into the bodies of If and Loop too, so that every tensor can be seen and rounded.
#pragma once

#include "graph/onnx/random_operators.h"

namespace tare {

struct GraphPass {
  // Stands in for NodeRunner::run, if it is set, but not for a random node.
  std::function<std::vector<Tensor>(const Node&, std::vector<Tensor>)> compute;
  // Sees each tensor that is no constant, if it is set.
  std::function<void(const std::string&, const Tensor&)> watch;
};

// Whether the interpreter goes into its bodies. Those of other nodes are run whole, and stay floats.
inline bool is_entered(const Node& node) { return node.is("If") || node.is("Loop"); }

// Safe from several threads at once.
class Interpreter {
 public:
  Interpreter(const OnnxModel& model, NodeRunner& runner);

  // From the graph's inputs to its outputs, in their order. Runs with one seed have the same random draws.
  std::vector<Tensor> run(Frame frame, const GraphPass& pass = {}, int64_t seed = 0) const;
  // One node of the main graph. What no later one reads leaves the frame.
  void step(const Node& node, Frame& frame, const GraphPass& pass, Draws& draws) const;
  const std::vector<std::string>& last_read_by(const Node& node) const { return last_reads_.at(&node); }

 private:
  const Tensor& find(const std::string& name, const Frame& frame) const;
  std::vector<Tensor> run_graph(const Graph& graph, const std::vector<Tensor>& inputs, Frame& frame,
                                const GraphPass& pass, Draws& draws) const;
  std::vector<Tensor> run_if(const Node& node, const std::vector<Tensor>& inputs, Frame& frame, const GraphPass& pass,
                             Draws& draws) const;
  std::vector<Tensor> run_loop(const Node& node, std::vector<Tensor> inputs, Frame& frame, const GraphPass& pass,
                               Draws& draws) const;
  [[noreturn]] void refuse(const Node& node, const std::string& cause) const;

  const OnnxModel& model_;
  NodeRunner& runner_;
  std::unordered_map<const Node*, std::vector<std::string>> last_reads_;
};

}  // namespace tare
