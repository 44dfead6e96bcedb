#include "kernels/affine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/kernels.h"

namespace tare {
namespace {

TEST(Affine, RoundsCountsAndSpansAsScalarCodeDoes) {
  std::vector<float> values;
  for (int i = -700; i <= 1100; ++i) values.push_back(static_cast<float>(i) / 8);  // With every tie.
  const AffineGrid grid{.scale = 0.5F, .zero = 101, .lowest = 0, .highest = 255};
  on_each_target([&] {
    std::vector<float> rounded(values.size());
    round_affine(values, grid, rounded.data());
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(rounded[i], std::clamp(std::nearbyint(values[i] * 2), -101.0F, 154.0F) / 2) << values[i];
    }
    const ValueRange extent = extent_of(values);
    EXPECT_EQ(std::tuple(extent.low, extent.high, extent.has_nan), std::tuple(-87.5F, 137.5F, false));
    EXPECT_TRUE(extent_of(std::vector{1.0F, NAN, 2.0F}).has_nan);
    std::vector<int64_t> counts(5);
    count_in_bins(values, -128, 128, counts);
    EXPECT_EQ(counts, (std::vector<int64_t>{188, 512, 511, 589, 1}));
  });
}

}  // namespace
}  // namespace tare
