// Changes of basis on whole matrices: permutations and Hadamard rotations. Results are the same on every processor.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

// Column i of `out` becomes column order[i] of `in`. On the host, `out` may be `in`.
void gather_columns(ConstMatrix in, std::span<const int32_t> order, Matrix out);

// Reads a symmetric matrix A from its upper triangle, and sets entry [i, j] of the lower one to
// scale x A[order[i], order[j]]. The diagonal is replaced by `diagonal`, which is given in A's own order.
void permute_symmetric(Matrix symmetric, std::span<const int32_t> order, float scale, std::span<const float> diagonal);

// These multiply by Sylvester's Hadamard matrix of `size`, a power of two, normalized to be its own inverse.
// hadamard_columns mixes each run of `size` columns.
void hadamard_columns(Matrix values, int64_t size);
// hadamard_rows mixes each run of `size` rows within the heads, which start every `head_stride` rows.
void hadamard_rows(Matrix values, int64_t size, int64_t head_size, int64_t head_stride);

}  // namespace tare
