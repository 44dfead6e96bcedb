#include "methods/statistics.h"

#include <gmock/gmock.h>

#include "support/kernels.h"

namespace tare {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

TEST(Channels, SubtractingAfterwardsEqualsSeeingShiftedRows) {
  constexpr int64_t kRows = 50;
  constexpr int64_t kCols = 37;
  std::vector<float> values = normal_values(kRows * kCols, 1);
  const std::vector<float> shifts = normal_values(kCols, 2, 3);
  std::vector<float> peaks(kCols);
  std::vector<double> sums(kCols);
  std::vector<double> squares(kCols);
  for (int64_t i = 0; i < kRows * kCols; ++i) {
    const float shifted = values[i] - shifts[i % kCols];
    peaks[i % kCols] = std::max(peaks[i % kCols], std::abs(shifted));
    sums[i % kCols] += shifted;
    squares[i % kCols] += shifted * shifted;
  }
  const ConstMatrix rows{values.data(), kRows, kCols};
  on_each_target([&] {
    Channels channels;
    Channels rest;
    channels.add(rows.with_rows({0, 20}));
    rest.add(rows.with_rows({20, 30}));
    channels.merge(rest);
    channels.subtract(shifts);
    EXPECT_EQ(channels.peaks, peaks);
    EXPECT_THAT(channels.values, Pointwise(DoubleNear(1e-3), sums));
    EXPECT_THAT(channels.squares, Pointwise(DoubleNear(1e-2), squares));
  });
}

}  // namespace
}  // namespace tare
