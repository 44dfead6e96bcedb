// Dense linear algebra in F32, on oneDNN. Inside a parallel loop each function runs on its caller's thread.
#pragma once

#include "base/matrix.h"

namespace tare {

// sum += transposed first x second
void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum);
// The same with `rows` on both sides. Only the lower triangle of the sum is sure to be updated.
void add_lower_gram(ConstMatrix rows, Matrix sum);

// Replaces the lower triangle by L, where the symmetric matrix is L x transposed L. False if it is not positive
// definite.
bool factor_cholesky(Matrix symmetric);
// rows = rows x the inverse of L, or of the matrix that L is the factor of.
void divide_by_lower(ConstMatrix lower, Matrix rows);
void divide_by_factored(ConstMatrix lower, Matrix rows);

}  // namespace tare
