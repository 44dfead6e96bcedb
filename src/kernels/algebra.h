// Dense linear algebra with F32 results, on oneDNN and LAPACK. Each function cuts its work into tiles by the shapes
// alone, so results do not depend on the number of threads.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// out = first x second
void multiply(ConstMatrix first, ConstMatrix second, Matrix out);
// out = first x transposed second
void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out);
// sum += transposed first x second
void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum);

// Does the same as one tile, within a task.
void add_tile_product(ConstMatrix first, ConstMatrix second, Matrix sum);

// Both have a row for each token, in the operand_type() of the products.
struct GramRows {
  FloatRows rows;
  FloatRows other;
};
// For each batch in turn, sum += transposed rows x rows, and mixed += transposed other x rows. Only the upper triangle
// of the sum is sure to be updated, and `mixed` may have no rows. `scratch` gets the operands in 16 bits.
void add_upper_gram(std::span<const GramRows> all, DType compute, Matrix sum, Matrix mixed, Buffer& scratch);
inline void add_upper_gram(FloatRows rows, Matrix sum, Buffer& scratch) {
  add_upper_gram(std::array{GramRows{rows}}, rows.dtype, sum, {}, scratch);
}

std::vector<float> diagonal_of(ConstMatrix square);

// Replaces the lower triangle by the Cholesky factor L, where the matrix is L L^T, and spoils the rest. Returns
// false if the matrix is not positive definite.
bool factor_cholesky(Matrix symmetric);
// inverse = L^-1, on the host
void invert_triangular(ConstMatrix lower, Matrix inverse);
// rows = rows x (L L^T)^-1
void cholesky_solve(ConstMatrix lower, Matrix rows);

}  // namespace tare
