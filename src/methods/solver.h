// GPTQ, with the search for each block's scale inside it.
#pragma once

#include <vector>

#include "kernels/rounding.h"

namespace tare {

// What a site's linears should compute, over the calibration tokens. X is their inputs in the quantized model, and E
// what their outputs would lack with the source's weights.
class Demand {
 public:
  Demand(int64_t outputs, int64_t inputs);

  void add(ConstMatrix inputs, ConstMatrix lacking);

  static int64_t memory(int64_t outputs, int64_t inputs);

 private:
  friend class Solver;

  Buffer memory_;
  Matrix hessian_;  // The lower triangle of transposed X x X.
  Matrix pull_;     // Transposed E x X.
};

class Solver {
 public:
  Solver(Demand demand, const Format& format);

  // False if the inputs were all zero, or their Hessian singular even when it is damped.
  bool is_usable() const { return !runs_.empty(); }

  // As encode(), for the outputs from `first_output` on.
  SquaredSums encode(FloatRows weights, int64_t first_output, const WeightRounding& rounding, QuantizedTensor& out);

 private:
  struct Run {
    Range places;   // In the solver's order, which it takes from the end.
    int64_t block;  // Whose scale it has.
  };
  class Rows;

  void choose_order(const Format& format);
  bool factor(double damping);

  Demand demand_;
  std::vector<int64_t> columns_;  // By place.
  std::vector<Run> runs_;
  Buffer factor_memory_;
  Matrix factor_;
  Buffer source_;
  Buffer target_;
};

}  // namespace tare
