// The solver: GPTQ (Frantar et al., 2022, arXiv:2210.17323). It rounds a matrix column by column, and updates the
// remaining columns to compensate, so that the error in the layer's output is least. tare adds three things:
// - Each block's scale is searched when the block is reached, by GPTQ's own loss.
// - A second sweep gives each weight the level that is best now that all the others are rounded.
// - A "repair" first moves the weights to cancel errors that earlier layers have made, as in GPTAQ (Li et al., 2025,
//   arXiv:2504.02692) and QEP (Arai and Ichikawa, 2025, arXiv:2504.09629).
#pragma once

#include <utility>
#include <vector>

#include "kernels/solve_rows.h"
#include "methods/hessian.h"

namespace tare {

class Solver {
 public:
  // Damps, orders and factors the Hessian, once for all the matrices of a site. Where their formats differ, the
  // longest block must be a multiple of the shortest.
  Solver(HessianAccumulator sums, const std::vector<Format>& formats, bool sweeps_twice = true);
  Solver(HessianAccumulator sums, const Format& format, bool sweeps_twice = true)
      : Solver(std::move(sums), std::vector{format}, sweeps_twice) {}

  // Returns false if the inputs were all zero, or if their Hessian is singular even after damping.
  bool is_usable() const { return !runs_.empty(); }

  // Rounds some rows, as tare::encode does. The first is the site's output number `first_output`. The codes are the
  // same however a matrix is cut, if that is at multiples of kRowsPerTile.
  void encode(ConstMatrix weights, int64_t first_output, const WeightRounding& rounding, QuantizedTensor& out);

  // This many rows at once keep every thread busy, or the GPU.
  static int64_t slab_rows();
  // Returns the bytes that solving a site takes beside its accumulator, with a slab's weights and codes.
  static int64_t memory(int64_t outputs, int64_t inputs);

 private:
  void choose_act_order(const std::vector<float>& diagonal, const std::vector<Format>& formats);
  void cut_runs(const Format& format);
  void find_repair(ConstMatrix weights, int64_t first_output, Matrix repair);

  HessianAccumulator sums_;
  Matrix cholesky_;                 // The factor takes the place of the Hessian's lower triangle.
  float normalizer_ = 0;            // It scales the sums so that the Hessian's diagonal has a mean of 1.
  std::vector<float> damping_;      // Each column has its own.
  std::vector<int32_t> order_;      // It maps a position in act-order to its column,
  std::vector<int32_t> positions_;  // and this maps a column to its position.
  std::vector<ColumnRun> runs_;
  int run_block_ = 0;  // The runs suit formats with this block.
  Buffer inverses_memory_;
  Matrix run_inverses_;
  Buffer batches_memory_;
  Matrix batch_hessians_;
  Buffer target_;
  Buffer ordered_;
};

}  // namespace tare
