#include "kernels/rope_table.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tare {
namespace {

TEST(RopeTable, FollowsTheLengthTheFrequenciesAndTheAmplitude) {
  RopeTable table;
  const auto check = [&](const std::vector<float>& frequencies, double amplitude, int64_t length) {
    table.cover(frequencies, amplitude, length, 100);
    ASSERT_GE(table.cosines().rows, length);
    for (int64_t position = 0; position < length; ++position) {
      for (size_t pair = 0; pair < frequencies.size(); ++pair) {
        const double angle = static_cast<double>(position) * frequencies[pair];
        EXPECT_NEAR(table.cosines().row(position)[pair], amplitude * std::cos(angle), 1e-6);
        EXPECT_NEAR(table.sines().row(position)[pair], amplitude * std::sin(angle), 1e-6);
      }
    }
  };
  check({1, 0.25F}, 1, 3);
  check({1, 0.25F}, 1, 130);
  check({1, 0.25F}, 1.5, 5);
  check({0.5F, 0.125F, 0}, 1.5, 5);
}

}  // namespace
}  // namespace tare
