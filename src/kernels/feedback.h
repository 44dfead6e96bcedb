// The SIMD loop inside solve_rows. It rounds a run of columns from the last to the first, and the columns that remain
// compensate for each one's error. Matrices here are transposed: a row holds one column of kFeedbackRows weights.
#pragma once

#include <array>
#include <cstdint>

#include "base/matrix.h"
#include "formats/format.h"
#include "kernels/solve_rows.h"

namespace tare {

inline constexpr int64_t kFeedbackRows = kRowsPerTile / 2;  // One thread rounds this many rows together.

using PerRow = std::array<float, kFeedbackRows>;

struct RowGrids {
  PerRow steps;
  PerRow zeros;
  PerRow minima{};
};

struct FeedbackRun {
  const Format& format;
  ConstMatrix factor;  // This is the run's diagonal block of the Hessian's lower Cholesky factor.
  ConstMatrix values;
  // The second sweep gives the Hessian's own block as `factor`, the rounded weights as `values`, and here the Hessian
  // times their errors. Each column then takes the level that is best with all the others as they are.
  ConstMatrix gradients;
};

// Returns what the run adds to each row's loss, the squared error of the layer's output.
PerRow feedback_errors(const FeedbackRun& run, const RowGrids& grids);
// Writes the rounded values, and their codes at a byte each.
void feedback_round(const FeedbackRun& run, const RowGrids& grids, Matrix rounded, uint8_t* codes);

}  // namespace tare
