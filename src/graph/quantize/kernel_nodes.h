// Writes the layers whose weights are not read through DequantizeLinear.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

// It serves one graph, since a body computes its own codes for its activations.
class KernelWriter {
 public:
  KernelWriter(OnnxModel& model, Graph& graph, Namer& namer) : model_(model), graph_(graph), namer_(namer) {}

  // Appends the nodes that stand for `node`, whose input number `input` is the weights.
  void write(Node node, LinearKernel kernel, size_t input, const StoredConstant& weights);

 private:
  std::string add(const std::string& op, std::vector<std::string> inputs, const std::string& wanted);
  std::string as_floats(const std::string& codes);
  void write_dynamic(Node node, const std::string& scales);
  void write_blocks(Node node, const std::string& scales, const StoredConstant& weights);

  OnnxModel& model_;
  Graph& graph_;
  Namer& namer_;
  // It maps an activation to its codes, its scale and its zero point.
  std::unordered_map<std::string, std::vector<std::string>> dynamic_;
};

}  // namespace tare
