#include "kernels/solve_rows.h"

#include <gtest/gtest.h>

#include "support/kernels.h"

namespace tare {
namespace {

// L is [[1, 0], [1, 1]], so the column at position 0 takes on the whole error of the one at position 1.
TEST(SolveRows, PassesAnErrorOnWithinARunAndBetweenRuns) {
  const std::vector<float> cholesky{1, NAN, 1, 1};
  const std::vector<int32_t> order{1, 0};
  const std::vector<float> weights{1.4F, 2.3F, -0.3F, 1.7F};
  const auto codes_for = [&](const std::vector<float>& inverses, const std::vector<ColumnRun>& runs) {
    Buffer scratch;
    QuantizedTensor out;
    solve_rows({{cholesky.data(), 2, 2}, {inverses.data(), 2, 2}, order, runs}, {weights.data(), 2, 2},
               {.format = {.element = kInt8}}, scratch, out);
    const auto* codes = reinterpret_cast<const int8_t*>(out.codes.bytes().data());
    return std::vector<int>(codes, codes + 4);
  };
  on_each_target([&] {
    EXPECT_EQ(codes_for({1, 0, -1, 1}, {{{0, 2}, 0}}), (std::vector<int>{1, 3, 0, 1}));
    EXPECT_EQ(codes_for({1, 0, 1, 0}, {{{0, 1}, 0}, {{1, 1}, 0}}), (std::vector<int>{1, 3, 0, 1}));
  });
}

}  // namespace
}  // namespace tare
