#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// A graph's constants as its file has them.
struct LocalConstants {
  std::vector<std::pair<std::string, Tensor>> values;
  std::vector<LocalConstants> of_bodies;  // In the order of its nodes and their bodies.
};

// Makes a graph from a file into what OnnxModel promises: nodes in order, each name used once, and all constants in
// one table. Only unnamed and repeated nodes, and a body's tensors whose name is used elsewhere, are renamed. A tensor
// that nothing makes, and a cycle, are Errors.
void settle_names(OnnxModel& model, LocalConstants constants);

}  // namespace tare
