// GPTQ's inner loop: a run of columns is rounded from the last to the first, and each passes its error on to the rest.
#pragma once

#include <array>
#include <cstdint>

#include "base/matrix.h"
#include "formats/format.h"

namespace tare {

// So many rows of weights go through together. Matrices below hold a column of the weights in each of their rows.
inline constexpr int64_t kFeedbackRows = 128;
inline constexpr int64_t kLongestRun = 256;

using PerRow = std::array<float, kFeedbackRows>;

struct RowGrids {
  PerRow steps;
  PerRow zeros;
};

struct FeedbackRun {
  const Format& format;
  ConstMatrix factor;  // The run's triangle of the Hessian's lower Cholesky factor.
  ConstMatrix values;
};

// Each row's share of the squared error in the product.
PerRow feedback_errors(const FeedbackRun& run, const RowGrids& grids);
// The values that the codes stand for, and the codes, a byte each.
void feedback_round(const FeedbackRun& run, const RowGrids& grids, Matrix rounded, uint8_t* codes);

}  // namespace tare
