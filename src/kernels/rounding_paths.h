// The two implementations behind rounding.h. Each call works on one thread.
#pragma once

#include "kernels/rounding.h"

namespace tare {

// Least squares would clip a long 4-bit block's largest weights, which costs a model more than the finer steps gain.
inline bool searches_by_fourth_powers(const Format& format) { return format.element.bits == 4 && !format.tensor_scale; }

// Microscaled formats, and floats with a tensor scale alone. A range counts values, and holds whole blocks.
namespace micro_blocks {

inline constexpr int64_t kE4M3Candidates = 9;
inline constexpr int64_t kE8M0Candidates = 3;

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out);
void decode(const QuantizedTensor& tensor, float multiplier, Range values, DType dtype, std::byte* out);
void round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out);

}  // namespace micro_blocks

// All other formats: groups, rows and tiles of any size, whose scales are floats. Without blocks, a row is a tile.
namespace tiles {

int64_t candidate_count(const Format& format);

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, Range tiles, QuantizedTensor& out);
// `scales` are those of the row's blocks.
void decode_row(const QuantizedTensor& tensor, int64_t row, const float* scales, float multiplier, DType dtype,
                std::byte* out);
void round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out);

}  // namespace tiles
}  // namespace tare
