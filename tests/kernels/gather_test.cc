#include "kernels/gather.h"

#include "kernels/rows.h"
#include "support/kernels.h"

namespace tare {
namespace {

TEST(GatherRows, CopiesTheStartOfEachNamedRow) {
  Strided in(9, 21, 1);
  const std::vector<int64_t> rows{8, 0, 3, 3};
  Strided out(4, 19, 2);
  gather_rows(in.view(), rows, out.view());
  EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return in(rows[row], col); }, 0));
}

TEST(ScatterAddRows, ChangesOnlyTheNamedRows) {
  Strided in(2, 37, 1);
  const Strided before(5, 37, 2);
  const auto wanted = [&](int64_t row, int64_t col) {
    return before(row, col) + (row == 4 ? in(0, col) : 0) + (row == 1 ? in(1, col) : 0);
  };
  on_each_target([&] {
    Strided sum = before;
    scatter_add_rows(in.view(), std::vector<int64_t>{4, 1}, sum.view());
    EXPECT_TRUE(sum.matches(wanted, 1e-7));
  });
}

TEST(ScaleRows, TakesAFactorPerRowOrOneOrNone) {
  const Strided in(3, 37, 1);
  for (const std::vector<float>& factors : std::vector<std::vector<float>>{{2, -0.5F, 0}, {4}, {}}) {
    const auto wanted = [&](int64_t row, int64_t col) {
      return in(row, col) * (factors.empty() ? 1 : factors[row % factors.size()]);
    };
    on_each_target([&] {
      Strided out = in;
      scale_rows(out.view(), factors);
      EXPECT_TRUE(out.matches(wanted, 0));
    });
  }
}

TEST(SigmoidGates, OneGateServesAWholeRow) {
  Strided gates(3, 1, 1);
  const Strided in(3, 37, 2);
  Strided out = in;
  apply_sigmoid_gates(gates.view(), out.view());
  EXPECT_TRUE(
      out.matches([&](int64_t row, int64_t col) { return in(row, col) / (1 + std::exp(-gates(row, 0))); }, 1e-6));
}

TEST(CopyHeads, PicksOrRepeatsARunOfEachHead) {
  Strided in(3, 20, 1);
  for (const int64_t step : {5, 0}) {
    Strided out(3, 12, 2);
    copy_heads(4, {in.view().with_cols({2, 3}), step}, {out.view().with_cols({0, 3}), 3});
    EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return in(row, (col / 3 * step) + 2 + (col % 3)); }, 0));
  }
}

TEST(MultiplyHeads, UsesEachHeadsOwnMatrix) {
  Strided left(2, 12, 1);
  Strided right(12, 4, 2);
  for (const bool transposed : {false, true}) {
    Strided out(2, 12, 3);
    (transposed ? multiply_heads_by_transposed : multiply_heads)(
        3, {left.view().with_cols({0, 4}), 4}, {right.view().with_rows({0, 4}), 4 * right.view().stride},
        {out.view().with_cols({0, 4}), 4});
    const auto wanted = [&](int64_t row, int64_t col) {
      const int64_t first = col / 4 * 4;
      double sum = 0;
      for (int64_t i = 0; i < 4; ++i)
        sum += left(row, first + i) * (transposed ? right(col, i) : right(first + i, col % 4));
      return sum;
    };
    EXPECT_TRUE(out.matches(wanted, 1e-6));
  }
}

TEST(RowBuffer, KeepsARangeOfWhatWasAppendedAndCopiesAreIndependent) {
  Strided in(5, 7, 1);
  RowBuffer buffer;
  buffer.append(in.view().with_rows({0, 2}));
  buffer.append(in.view().with_rows({2, 3}));
  RowBuffer copy = buffer;
  buffer.keep({1, 3});
  ASSERT_EQ(buffer.rows(), 3);
  ASSERT_EQ(copy.rows(), 5);
  for (int64_t i = 0; i < 21; ++i) EXPECT_EQ(buffer.view().data[i], in(1 + (i / 7), i % 7));
  EXPECT_EQ(copy.view().row(4)[6], in(4, 6));
}

}  // namespace
}  // namespace tare
