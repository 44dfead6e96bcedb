#include "kernels/algebra.h"

#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "support/kernels.h"

namespace tare {
namespace {

// The sizes cross a tile on every axis, and leave a partial one.
constexpr int64_t kInputsOfTiles = 530;
constexpr int64_t kTokensOfTiles = 70;

std::vector<float> gram_of(FloatRows rows) {
  std::vector<float> sum(rows.cols * rows.cols);
  for (int64_t i = 0; i < rows.cols; ++i) sum[i * (rows.cols + 1)] = 9;
  Buffer scratch;
  add_upper_gram(rows, {sum.data(), rows.cols, rows.cols}, scratch);
  return sum;
}

TEST(Algebra, AGramMatrixIsTheSameOnAnyNumberOfThreads) {
  for (const DType dtype : {DType::kF32, has_fast_bf16() ? DType::kBf16 : DType::kF32}) {
    Strided inputs(kTokensOfTiles, kInputsOfTiles, 1);
    Buffer memory;
    const FloatRows rows = convert(inputs.view(), dtype, memory);
    widen_into(rows, inputs.view());
    const ThreadLimit one(1);
    const std::vector<float> sum = gram_of(rows);
    for (int64_t row = 0; row < kInputsOfTiles; row += 23) {
      for (int64_t col = row; col < kInputsOfTiles; ++col) {
        double wanted = row == col ? 9 : 0;
        for (int64_t token = 0; token < kTokensOfTiles; ++token) wanted += inputs(token, row) * inputs(token, col);
        ASSERT_NEAR(sum[(row * kInputsOfTiles) + col], wanted, 1e-3) << row << ", " << col;
      }
    }
    const ThreadLimit many(16);
    EXPECT_EQ(gram_of(rows), sum);
  }
}

// With H = 9 I + X^T X, solving for the rows Y H gives Y back.
TEST(Algebra, ACholeskyFactorOfSeveralBlocksSolvesItsSystem) {
  const std::vector<float> inputs = normal_values(kTokensOfTiles * kInputsOfTiles, 1);
  std::vector<float> hessian = gram_of(as_rows(inputs.data(), kTokensOfTiles, kInputsOfTiles));
  const Matrix square{hessian.data(), kInputsOfTiles, kInputsOfTiles};
  for (int64_t row = 0; row < square.rows; ++row) {
    for (int64_t col = 0; col < row; ++col) square.row(row)[col] = square.row(col)[row];
  }
  Strided wanted(140, kInputsOfTiles, 2);
  Strided rows(140, kInputsOfTiles, 3);
  multiply(wanted.view(), square, rows.view());
  std::vector<float> indefinite = hessian;
  ASSERT_TRUE(factor_cholesky(square));
  cholesky_solve(square, rows.view());
  EXPECT_TRUE(rows.matches([&](int64_t row, int64_t col) { return wanted(row, col); }, 1e-3));

  indefinite[300 * (kInputsOfTiles + 1)] = -1;
  EXPECT_FALSE(factor_cholesky({indefinite.data(), kInputsOfTiles, kInputsOfTiles}));
}

}  // namespace
}  // namespace tare
