// Runs a graph one node at a time, also inside If and Loop, so that every tensor can be observed and fake-quantized.
#pragma once

#include "graph/onnx/random_operators.h"

namespace tare {

// The hooks of one run. Either may be empty.
struct GraphPass {
  // This replaces NodeRunner::run for every node but the random ones.
  std::function<std::vector<Tensor>(const Node&, std::vector<Tensor>)> compute;
  // This is called with each tensor that is not a constant.
  std::function<void(const std::string&, const Tensor&)> watch;
};

// Whether the interpreter steps into the node's bodies. Other nodes with bodies are run whole, and stay in floats.
inline bool is_control_flow(const Node& node) { return node.is("If") || node.is("Loop"); }

// Several threads may use one interpreter at once.
class Interpreter {
 public:
  Interpreter(const OnnxModel& model, NodeRunner& runner);

  // Returns the graph's outputs in order. Runs with the same seed draw the same random numbers.
  std::vector<Tensor> run(TensorMap frame, const GraphPass& pass = {}, int64_t seed = 0) const;
  // Runs one node of the main graph, and drops the tensors that no later node reads.
  void step(const Node& node, TensorMap& frame, const GraphPass& pass, RandomState& random_state) const;
  const std::vector<std::string>& last_read_by(const Node& node) const { return last_reads_.at(&node); }

 private:
  const Tensor& find(const std::string& name, const TensorMap& frame) const;
  std::vector<Tensor> run_graph(const Graph& graph, const std::vector<Tensor>& inputs, TensorMap& frame,
                                const GraphPass& pass, RandomState& random_state) const;
  std::vector<Tensor> run_if(const Node& node, const std::vector<Tensor>& inputs, TensorMap& frame,
                             const GraphPass& pass, RandomState& random_state) const;
  std::vector<Tensor> run_loop(const Node& node, std::vector<Tensor> inputs, TensorMap& frame, const GraphPass& pass,
                               RandomState& random_state) const;
  [[noreturn]] void refuse(const Node& node, const std::string& cause) const;

  const OnnxModel& model_;
  NodeRunner& runner_;
  std::unordered_map<const Node*, std::vector<std::string>> last_reads_;
};

}  // namespace tare
