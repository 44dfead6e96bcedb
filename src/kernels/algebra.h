// Dense linear algebra with F32 results, on oneDNN and LAPACK. Each function cuts its work into tiles by the shapes
// alone, so results do not depend on the number of threads.
#pragma once

#include <vector>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

// out = first x second
void multiply(ConstMatrix first, ConstMatrix second, Matrix out);
// out = first x transposed second
void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out);
// sum += transposed first x second. Rows are BF16 or F32, and both of one type. `scratch` gets a copy of BF16 ones.
void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum);
void add_transposed_product(FloatRows first, FloatRows second, Matrix sum, Buffer& scratch);
// sum += transposed rows x rows. Only the upper triangle of the sum is sure to be updated.
void add_upper_gram(FloatRows rows, Matrix sum, Buffer& scratch);

std::vector<float> diagonal_of(ConstMatrix square);

// Replaces the lower triangle by the Cholesky factor L, where the matrix is L L^T, and spoils the rest. Returns
// false if the matrix is not positive definite.
bool factor_cholesky(Matrix symmetric);
// inverse = L^-1, on the host
void invert_triangular(ConstMatrix lower, Matrix inverse);
// rows = rows x (L L^T)^-1
void cholesky_solve(ConstMatrix lower, Matrix rows);

}  // namespace tare
