#include "kernels/columns.h"

#include <gtest/gtest.h>

#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "support/kernels.h"

namespace tare {
namespace {

TEST(Columns, TakesTheProductsOfRowsAndTheNorm) {
  Strided first(4, 37, 1);
  Strided second(1, 37, 2);
  on_each_target([&] {
    const std::vector<RowProducts> products = row_products(first.view(), {second.view().data, 4, 37, 0});
    double total = 0;
    for (int64_t row = 0; row < 4; ++row) {
      double dot = 0;
      for (int64_t col = 0; col < 37; ++col) {
        dot += first(row, col) * second(0, col);
        total += first(row, col) * first(row, col);
      }
      EXPECT_NEAR(products.at(row).mixed, dot, 1e-4);
    }
    EXPECT_NEAR(squared_norm(first.view()), total, 1e-4);
  });
}

TEST(Columns, AddsAProductThatIsRoundedFirst) {
  Strided in(3, 37, 1);
  const Strided before(3, 37, 2);
  on_each_target([&] {
    Strided sum = before;
    add_scaled(in.view(), 0.3F, sum.view());
    const auto expected = [&](int64_t row, int64_t col) {
      return (static_cast<float>(in(row, col)) * 0.3F) + static_cast<float>(before(row, col));
    };
    EXPECT_TRUE(sum.matches(expected, 0));
  });
}

TEST(Algebra, InvertsALowerTriangle) {
  const std::vector<float> lower{2, NAN, 3, 4};
  std::vector<float> inverse(4, NAN);
  invert_triangular({lower.data(), 2, 2}, {inverse.data(), 2, 2});
  EXPECT_EQ(inverse, (std::vector<float>{0.5, 0, -0.375, 0.25}));
  EXPECT_EQ(diagonal_of({lower.data(), 2, 2}), (std::vector<float>{2, 4}));
}

TEST(Convert, WidensInPlaceAsItDoesIntoOtherMemory) {
  for (const int64_t rows : {1, 2, 7, 3000}) {
    const std::vector<float> values = normal_values(rows * 37, 1);
    Buffer buffer;
    buffer.matrix(rows, 37);
    const FloatRows narrow = convert(as_rows(values.data(), rows, 37), DType::kBf16, buffer);
    std::vector<float> expected(values.size());
    widen_into(narrow, {expected.data(), rows, 37});
    const Matrix widened = widen_in_place(narrow, buffer);
    EXPECT_EQ(std::vector<float>(widened.data, widened.row(rows)), expected);
  }
}

}  // namespace
}  // namespace tare
