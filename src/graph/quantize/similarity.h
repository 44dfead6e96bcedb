// Measures how close the simulated quantized graph is to the source model.
#pragma once

#include "graph/quantize/rounding.h"

namespace tare {

struct OutputCosines {
  // Each output's mean leaves out the samples where it is all zeros.
  std::vector<std::pair<std::string, double>> means;
  std::vector<std::string> silent;      // These outputs hold only zeros, or no numbers.
  std::vector<double> relative_errors;  // They are over all the samples, in the order of `means`.
};

// Returns the lowest of the outputs' cosines, or 0 if no output has one.
double min_cosine(const OutputCosines& cosines);
// Returns that, or the cosine that an output's relative error stands for if that is lower.
double fidelity(const OutputCosines& cosines);

// Compares outputs on the chosen samples. The source's outputs are computed once, and kept on disk.
class OutputComparer {
 public:
  OutputComparer(const GraphContext& context, std::vector<int64_t> chosen);

  OutputCosines measure(const GraphRounding& rounding) const;
  // `run` gives the outputs on a sample.
  OutputCosines measure(const std::function<std::vector<Tensor>(int64_t)>& run) const;
  int64_t samples() const { return std::ssize(chosen_); }

 private:
  const GraphContext& context_;
  std::vector<int64_t> chosen_;
  TensorStore store_;
  std::map<int64_t, std::vector<TensorStore::Ticket>> references_;
};

struct NodePrecision {
  const Node* node;
  Shape shape;           // This is the shape of its first output.
  Similarity per_layer;  // This is measured with the float model's inputs, so it is the node's own error.
  Similarity end_to_end;
};

// Returns a row for each node that outputs floats. `input_of` gives each of `count` inputs.
std::vector<NodePrecision> analyse(const GraphContext& context, const Placement& placement,
                                   const GraphRounding& rounding, int64_t count,
                                   const std::function<TensorMap(int64_t)>& input_of);

}  // namespace tare
