#include "kernels/permute.h"

#include <gtest/gtest.h>

#include <bit>

#include "support/kernels.h"

namespace tare {
namespace {

// An entry of Sylvester's matrix is negative if its row and column have an odd number of bits in common.
double hadamard_entry(int64_t row, int64_t col, int64_t size) {
  return (std::popcount(static_cast<uint64_t>(row & col)) % 2 == 0 ? 1 : -1) / std::sqrt(size);
}

TEST(Permute, GathersColumnsAlsoInPlace) {
  const std::vector<int32_t> order{3, 0, 4, 1, 2};
  Strided in(5, 5, 1);
  Strided out(5, 5, 2);
  gather_columns(in.view(), order, out.view());
  EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return in(row, order[col]); }, 0));
  gather_columns(in.view(), order, in.view());
  EXPECT_TRUE(in.matches(out, 0));
}

TEST(Permute, FillsTheLowerTriangleFromTheUpperOne) {
  std::vector<float> values{1, 2, 3, NAN, 4, 5, NAN, NAN, 6};
  permute_symmetric({values.data(), 3, 3}, std::vector<int32_t>{2, 0, 1}, 10, std::vector<float>{7, 8, 9});
  EXPECT_EQ(values, (std::vector<float>{9, 2, 3, 30, 7, 5, 50, 20, 8}));
}

TEST(Hadamard, MixesEachRunOfColumns) {
  const Strided before(3, 24, 1);
  Strided after = before;
  hadamard_columns(after.view(), 8);
  const auto expected = [&](int64_t row, int64_t col) {
    double sum = 0;
    for (int64_t i = 0; i < 8; ++i) sum += hadamard_entry(col % 8, i, 8) * before(row, (col / 8 * 8) + i);
    return sum;
  };
  EXPECT_TRUE(after.matches(expected, 1e-6));
}

TEST(Hadamard, MixesTheRowsOfEachHeadAndSparesThoseBetween) {
  const Strided before(27, 5, 1);
  Strided after = before;
  hadamard_rows(after.view(), 4, 12, 15);
  const auto expected = [&](int64_t row, int64_t col) {
    if (row % 15 >= 12) return before(row, col);
    const int64_t own = row % 15 % 4;
    double sum = 0;
    for (int64_t i = 0; i < 4; ++i) sum += hadamard_entry(own, i, 4) * before(row - own + i, col);
    return sum;
  };
  EXPECT_TRUE(after.matches(expected, 1e-6));
}

}  // namespace
}  // namespace tare
