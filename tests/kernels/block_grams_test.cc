#include "kernels/block_grams.h"

#include <gtest/gtest.h>

#include "support/kernels.h"

namespace tare {
namespace {

TEST(BlockGrams, AreTheDiagonalBlocksOfTheDividedInputsGramMatrix) {
  Strided inputs(9, 6, 1);
  Strided grams(6, 3, 2, 0);
  const std::vector<float> divisors{1, 2, 3, 4, 5, 6};
  add_block_grams(inputs.view(), grams.view());
  divide_block_grams(divisors, grams.view());
  const auto expected = [&](int64_t row, int64_t col) {
    const int64_t other = (row / 3 * 3) + col;
    double sum = 0;
    for (int64_t token = 0; token < 9; ++token) sum += inputs(token, row) * inputs(token, other);
    return sum / divisors[row] / divisors[other];
  };
  EXPECT_TRUE(grams.matches(expected, 1e-6));
}

TEST(BlockGrams, OnlyABlockThatScoresLowerIsKept) {
  QuantizedTensor tried;
  QuantizedTensor best;
  for (QuantizedTensor* tensor : {&tried, &best}) {
    tensor->reshape({.element = kInt8, .block = 2}, 1, 4);
    for (const Buffer* part : {&tensor->codes, &tensor->scales}) {
      std::ranges::fill(part->bytes(), tensor == &tried ? std::byte{1} : std::byte{0});
    }
  }
  const std::vector<float> errors{1, -1, 1, 1};
  const std::vector<float> grams{2, 1, 1, 2, 2, 1, 1, 2};
  std::vector<double> least{5, 5};
  // With a ridge of 1, the two blocks score 2 + 2 and 6 + 2.
  keep_better_blocks({errors.data(), 1, 4}, {grams.data(), 4, 2}, 0.5, tried, least, best);
  EXPECT_EQ(least, (std::vector<double>{4, 5}));
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(std::to_integer<int>(best.codes.bytes()[i]), i < 2 ? 1 : 0);
  for (size_t i = 0; i < 8; ++i) EXPECT_EQ(std::to_integer<int>(best.scales.bytes()[i]), i < 4 ? 1 : 0);
}

}  // namespace
}  // namespace tare
