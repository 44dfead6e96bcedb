// GPTQ, with the search for each block's scale inside it.
#pragma once

#include <vector>

#include "kernels/rounding.h"
#include "methods/hessian.h"

namespace tare {

class Solver {
 public:
  Solver(HessianAccumulator demand, const Format& format);

  // False if the inputs were all zero, or their Hessian singular even when it is damped.
  bool is_usable() const { return !runs_.empty(); }

  // As encode(), for the outputs from `first_output` on.
  SquaredSums encode(FloatRows weights, int64_t first_output, const WeightRounding& rounding, QuantizedTensor& out);

  // Beside the demand's, and a band's.
  static int64_t memory(int64_t inputs);

 private:
  struct Run {
    Range places;   // In the solver's order, which it takes from the end.
    int64_t block;  // Whose scale it has.
  };
  class Rows;

  void choose_order(const Format& format);
  bool factor();
  // How far the weights should move to meet the demand.
  void find_repair(ConstMatrix weights, int64_t first_output, Matrix repair);

  // The Hessian's lower triangle becomes the Cholesky factor of its damped form, in the solver's order.
  HessianAccumulator demand_;
  float unit_ = 0;                // What the sums are multiplied by, for a mean diagonal of 1.
  std::vector<float> damping_;    // By column.
  std::vector<int64_t> columns_;  // By place.
  std::vector<Run> runs_;
  Buffer inverses_memory_;
  Matrix inverses_;  // Of each run's triangle of the factor, in the rows of its places.
  Buffer source_;
  Buffer target_;
  Buffer ordered_;
};

}  // namespace tare
