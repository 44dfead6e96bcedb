#include "kernels/int16_product.h"

#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "support/kernels.h"

namespace tare {
namespace {

void multiply_rows_in_int16(ConstMatrix in, ConstMatrix weights, Matrix out) {
  Arena arena;
  Buffer memory;
  const PackedMatrix packed(convert(weights, DType::kF32, memory), DType::kI16, arena);
  packed.multiply(convert(in, DType::kF32, memory), out);
}

TEST(Int16Product, MultipliesAnyShapeIntoStridedRows) {
  on_each_target([] {
    for (const auto& [rows, depth, cols] : {std::tuple(1, 1, 1), {3, 13, 7}, {33, 257, 81}, {130, 530, 9}}) {
      Strided in(rows, depth, 1);
      Strided weights(cols, depth, 2, 1 / std::sqrt(static_cast<float>(depth)));
      Strided out(rows, cols, 3);
      multiply_rows_in_int16(in.view(), weights.view(), out.view());
      const auto wanted = [&](int64_t row, int64_t col) {
        double sum = 0;
        for (int64_t i = 0; i < depth; ++i) sum += in(row, i) * weights(col, i);
        return sum;
      };
      EXPECT_TRUE(out.matches(wanted, 8e-4));
    }
  });
}

// A line's product with itself is the largest sum that there can be.
TEST(Int16Product, NoLineOverflowsOrLosesItsSmallValuesToAnotherBlock) {
  constexpr int64_t kDepth = 512;
  std::vector<float> values(5 * kDepth);
  const Matrix lines{values.data(), 5, kDepth};  // The last line is all zeros.
  std::fill_n(lines.row(0), kDepth, -1e12F);
  lines.row(1)[7] = 3;
  std::fill_n(lines.row(2) + 256, 256, 1e-9F);
  std::fill_n(lines.row(3), kDepth, 1e-3F);
  lines.row(3)[0] = 1e6;
  on_each_target([&] {
    Strided out(5, 5, 1);
    multiply_rows_in_int16(lines, lines, out.view());
    EXPECT_NEAR(out(0, 0) / 512e24, 1, 1e-3);
    EXPECT_NEAR(out(1, 1), 9, 1e-4);
    EXPECT_NEAR(out(2, 2) / 256e-18, 1, 1e-3);
    EXPECT_NEAR(out(2, 3) / 256e-12, 1, 1e-3);
    EXPECT_EQ(out(4, 0), 0);
  });
}

TEST(Int16Product, ALineThatIsNotFiniteSpoilsItsOwnProducts) {
  on_each_target([] {
    Strided in(4, 300, 1);
    in.view().row(0)[299] = NAN;
    in.view().row(1)[5] = -INFINITY;
    in.view().row(2)[17] = 1e30F;
    Strided weights(2, 300, 2);
    Strided out(4, 2, 3);
    multiply_rows_in_int16(in.view(), weights.view(), out.view());
    for (int64_t row = 0; row < 4; ++row) EXPECT_EQ(std::isfinite(out(row, 1)), row == 3) << row;
  });
}

TEST(Int16Product, SumsAGramMatrixAndItsTargetOverBatchesOnAnyNumberOfThreads) {
  constexpr int64_t kTokens = 330;
  constexpr int64_t kWidth = 275;
  constexpr int64_t kTargets = 21;
  const std::vector<float> inputs = normal_values(kTokens * kWidth, 1, 0.1F);
  const std::vector<float> targets = normal_values(kTokens * kTargets, 2);
  std::vector<GramRows> batches;
  for (const Range rows : cut(kTokens, 301)) {
    batches.push_back({as_rows(inputs.data(), kTokens, kWidth).with_rows(rows),
                       as_rows(targets.data(), kTokens, kTargets).with_rows(rows)});
  }
  const auto sums_on = [&](int threads) {
    const ThreadLimit limit(threads);
    std::vector<float> sums((kWidth + kTargets) * kWidth, 9);
    Buffer scratch;
    add_upper_gram(batches, DType::kI16, {sums.data(), kWidth, kWidth}, {&sums[kWidth * kWidth], kTargets, kWidth},
                   scratch);
    return sums;
  };
  on_each_target([&] {
    const std::vector<float> sums = sums_on(1);
    for (int64_t row = 0; row < kWidth + kTargets; row += 7) {
      for (int64_t col = row < kWidth ? row : 0; col < kWidth; ++col) {
        double wanted = 9;
        for (int64_t token = 0; token < kTokens; ++token) {
          wanted += inputs[(token * kWidth) + col] *
                    (row < kWidth ? inputs[(token * kWidth) + row] : targets[(token * kTargets) + row - kWidth]);
        }
        ASSERT_NEAR(sums[(row * kWidth) + col], wanted, 2e-3) << row << ", " << col;
      }
    }
    EXPECT_EQ(sums_on(16), sums);
  });
}

}  // namespace
}  // namespace tare
