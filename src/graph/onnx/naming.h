// Brings a graph that was just read into the form that OnnxModel promises.
#pragma once

#include "graph/onnx/graph.h"

namespace tare {

// A graph's own constants, before they move into the model's one table.
struct LocalConstants {
  std::vector<std::pair<std::string, Tensor>> values;
  std::vector<LocalConstants> of_bodies;  // They are in the order of the graph's nodes and their bodies.
};

// Sorts the nodes topologically, makes every name unique, and moves all constants into one table. It renames only
// unnamed and repeated nodes, and a body's tensors whose names are used elsewhere. A tensor without a producer, and a
// cycle, are Errors.
void canonicalize(OnnxModel& model, LocalConstants constants);

}  // namespace tare
