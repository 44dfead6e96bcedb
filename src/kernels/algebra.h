// Dense linear algebra with F32 results, on oneDNN and LAPACK. Inside a parallel loop each function runs on its
// caller's thread.
#pragma once

#include "base/matrix.h"

namespace tare {

// out = first x second
void multiply(ConstMatrix first, ConstMatrix second, Matrix out);
// out = first x transposed second
void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out);
// sum += transposed first x second. Rows are BF16 or F32, and both of one type.
void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum);
void add_transposed_product(FloatRows first, FloatRows second, Matrix sum);
// The same with `rows` on both sides. Only the upper triangle of the sum is sure to be updated.
void add_upper_gram(FloatRows rows, Matrix sum);

// Replaces the lower triangle by L, where the symmetric matrix is L x transposed L, and leaves the rest alone. False if
// it is not positive definite.
bool factor_cholesky(Matrix symmetric);
// rows = rows x the inverse of L, or of the matrix that L is the factor of.
void solve_triangular(ConstMatrix lower, Matrix rows);
void cholesky_solve(ConstMatrix lower, Matrix rows);

}  // namespace tare
