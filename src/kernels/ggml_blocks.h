// Rounding for ggml's types; see rounding_paths.h. Each lane holds one block, so no sum runs across lanes.
#pragma once

#include "kernels/feedback.h"

namespace tare::ggml_blocks {

// These describe kFeedbackRows blocks. The units are those of each one's super-block.
struct Extents {
  PerRow low;
  PerRow high;
  PerRow scale_units{};
  PerRow minimum_units{};
};

// `values` has a column for each block. The units stay as they are.
void find_extremes(ConstMatrix values, Extents& extents);
RowGrids candidate_grids(const Format& format, const Extents& extents, int64_t candidate);

// The range counts values, and holds whole super-blocks.
SquaredSums encode(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out);

}  // namespace tare::ggml_blocks
