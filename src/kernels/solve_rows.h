// GPTQ's main loop over the rows of a weight matrix. methods/gptq.h prepares its inputs and cites the method.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "kernels/rounding.h"

namespace tare {

inline constexpr int64_t kRowsPerTile = 128;  // A row's result depends only on its own tile of so many rows.
inline constexpr int64_t kLongestRun = 256;

// Columns that share a scale and are rounded together. There are at most kLongestRun.
struct ColumnRun {
  Range positions;  // These index HessianFactor::order.
  int64_t block;    // The run uses this block's scale.
};

// The damped Hessian H = L L^T, with its rows and columns permuted. Columns are rounded from the last position to the
// first, so L serves where the paper needs the Cholesky factor of H's inverse.
struct HessianFactor {
  ConstMatrix cholesky;            // L is its lower triangle.
  ConstMatrix run_inverses;        // A run's rows hold the inverse of its diagonal block of L.
  std::span<const int32_t> order;  // Each position holds this column of the weights.
  std::span<const ColumnRun> runs;
  // A batch's rows hold its diagonal block of H. If there are any, the weights get a second sweep.
  ConstMatrix batch_hessians;
};

// Groups short runs, so that their errors reach the other columns in one product, as in GPTQ's lazy batches.
inline constexpr int64_t kLazyBatch = 128;
inline std::vector<std::span<const ColumnRun>> lazy_batches(std::span<const ColumnRun> runs) {
  int64_t longest = 1;
  for (const ColumnRun& run : runs) longest = std::max(longest, run.positions.count);
  std::vector<std::span<const ColumnRun>> batches;
  for (const Range some : cut(std::ssize(runs), std::max<int64_t>(kLazyBatch / longest, 1)))
    batches.push_back(runs.subspan(some.first, some.count));
  return batches;
}
inline Range positions_of(std::span<const ColumnRun> runs) {
  return {runs.front().positions.first, runs.back().positions.end() - runs.front().positions.first};
}

// Makes HessianFactor::run_inverses.
void invert_runs(ConstMatrix cholesky, std::span<const ColumnRun> runs, Matrix inverses);

// Makes HessianFactor::batch_hessians, and sets the entries just above L's diagonal to the zeros that they stand for.
void multiply_out_batches(Matrix cholesky, std::span<const ColumnRun> runs, Matrix hessians);

// Whether each run is one whole block. Its scale is then searched when the run is reached, and not beforehand.
constexpr bool has_scale_per_run(const Format& format) {
  return format.block > 0 && format.block <= kLongestRun && format.block_rows == 1;
}

// Rounds `weights` as encode() does, but lets the columns that are not yet rounded compensate for each error. A
// second sweep is coordinate descent on the same loss, with the scales fixed.
void solve_rows(const HessianFactor& factor, ConstMatrix weights, const WeightRounding& rounding, Buffer& scratch,
                QuantizedTensor& out);

}  // namespace tare
