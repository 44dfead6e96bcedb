// Declares two implementations behind rounding.h, and ggml_blocks.h has the third. Each call works on one thread.
#pragma once

#include "kernels/rounding.h"

namespace tare {

// NVFP4, the one format with both a tensor scale and block scales, has blocks short enough for least squares.
inline bool searches_by_fourth_powers(const Format& format) {
  return format.element.tuning.fourth_powers && !format.tensor_scale;
}

inline bool has_micro_blocks(const Format& format, int64_t cols) {
  return format.block == 0 ? !format.element.integer : format.is_microscaled() && cols % format.block == 0;
}

// This path takes microscaled formats, and floats with only a tensor scale. A range counts values, and holds whole
// blocks.
namespace micro_blocks {

inline constexpr int64_t kE4M3Candidates = 9;
inline constexpr int64_t kE8M0Candidates = 3;

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out);
void decode(const QuantizedTensor& tensor, float multiplier, Range values, DType dtype, std::byte* out);
void round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out);

}  // namespace micro_blocks

// This path takes all other formats: groups, rows and tiles of any size, whose scales are floats. In a format without
// blocks, each row counts as a tile. It also decodes ggml's types.
namespace tiles {

int64_t candidate_count(const Format& format);

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, Range tiles, QuantizedTensor& out);
// `scales` are those of the row's blocks.
void decode_row(const QuantizedTensor& tensor, int64_t row, const float* scales, float multiplier, DType dtype,
                std::byte* out);
void round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out);

}  // namespace tiles
}  // namespace tare
