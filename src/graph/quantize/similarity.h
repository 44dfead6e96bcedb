// How near a quantized graph comes to the source, in the simulation.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

struct OutputCosines {
  std::vector<std::pair<std::string, double>> means;  // By output, over the samples on which it shows something.
  std::vector<std::string> silent;                    // The outputs that hold only zeros, or no numbers.
};

// 0 if no output has one.
double least_of(const OutputCosines& cosines);

// On at most `most` samples, whose outputs in the source wait on disk.
class OutputJudge {
 public:
  OutputJudge(const Workbench& bench, int64_t most, const Path& work_folder);

  OutputCosines measure(const GraphRounding& rounding) const;
  int64_t samples() const { return std::ssize(chosen_); }

 private:
  const Workbench& bench_;
  std::vector<int64_t> chosen_;
  TensorStore store_;
  std::map<int64_t, std::vector<TensorStore::Ticket>> references_;
};

struct NodePrecision {
  const Node* node;
  Shape shape;           // Of its first output.
  Similarity per_layer;  // Where it is given the float model's inputs.
  Similarity end_to_end;
};

// For each node that gives floats. `input_of` gives each of `count` inputs.
std::vector<NodePrecision> analyse(const Workbench& bench, const Placement& placement, const GraphRounding& rounding,
                                   int64_t count, const std::function<Frame(int64_t)>& input_of);

}  // namespace tare
