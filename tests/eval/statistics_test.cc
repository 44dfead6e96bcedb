#include "eval/statistics.h"

#include <gtest/gtest.h>

namespace tare {
namespace {

TEST(HypothesisTest, GivesTensorRtLlmsMargins) {
  for (const auto& [samples, margin, theta] :
       {std::tuple(4096, 1.817324, 2.747193), {14042, 0.981517, 1.483729}, {1319, 3.202505, 4.841129}}) {
    EXPECT_NEAR(hypothesis_test({.accuracy = 60}, samples).threshold, 60 - margin, 1e-6);
    EXPECT_NEAR(hypothesis_test({.accuracy = 60, .higher_is_better = false}, samples).threshold, 60 + margin, 1e-6);
    EXPECT_NEAR(hypothesis_test({}, samples).theta, theta, 1e-6);
  }
  EXPECT_NEAR(hypothesis_test({.accuracy = 60, .alpha = 0.01, .sigma = 10}, 200).threshold, 60 - 2.326348, 1e-6);
  EXPECT_EQ(hypothesis_test({.accuracy = 93, .threshold = 91}, 1319).threshold, 91);
}

// Of 86 pairs, 53 agree on yes, 9 on no, and 8 and 16 differ. The interval is (8 +/- 1.96 sqrt(25 - 64 / 88)) / 88.
TEST(PairedDifference, CountsFlipsAndBoundsTheirSum) {
  std::vector<double> model(86);
  std::vector<double> source(86);
  std::fill_n(model.begin(), 53 + 16, 1);
  std::fill_n(source.begin() + 16, 53 + 8, 1);
  const PairedDifference paired = paired_difference(model, source);
  EXPECT_EQ(paired.gained, 16);
  EXPECT_EQ(paired.lost, 8);
  EXPECT_NEAR(paired.difference, 800.0 / 86, 1e-9);
  EXPECT_NEAR(paired.low, -1.9, 0.05);
  EXPECT_NEAR(paired.high, 20.1, 0.05);
  EXPECT_LT(paired_difference(model, model).low, -2);
}

}  // namespace
}  // namespace tare
