#include <gmock/gmock.h>

#include "eval/gates/gate.h"

namespace tare {
namespace {

using testing::HasSubstr;

// The first `right` of `count` answers are right.
std::vector<double> scores(int right, int count) {
  std::vector<double> all(count);
  std::fill_n(all.begin(), right, 1);
  return all;
}

std::string verdict_of(const Gate& gate) {
  return gate.passes() ? "passed" : (gate.inconclusive.empty() ? "too low" : gate.inconclusive);
}

TEST(TaskGates, AgainstASource) {
  const auto verdict = [](double max_loss, int model, int source, int count, double chance = 25) {
    return verdict_of(source_gate(max_loss, {scores(model, count), scores(source, count), chance}));
  };
  EXPECT_EQ(verdict(1, 2780, 2800, 4000), "passed");
  EXPECT_THAT(verdict(1, 2765, 2800, 4000), HasSubstr("a loss of 1.17, so it is too wide"));
  EXPECT_EQ(verdict(1, 2750, 2800, 4000), "too low");
  EXPECT_THAT(verdict(1, 1030, 1030, 4000), HasSubstr("the source's score of 25.8 on 4000 questions"));
  EXPECT_THAT(verdict(5, 1000, 1100, 4000), HasSubstr("the model's score of 25.0"));
  // Guessing gets 11 of 24 right 2.1% of the time, and 10 5.5%.
  EXPECT_EQ(verdict(50, 11, 11, 24), "passed");
  EXPECT_THAT(verdict(50, 10, 10, 24), HasSubstr("no better than chance"));
  EXPECT_THAT(verdict(1, 20, 20, 1319, 3), HasSubstr("no better than chance"));
  EXPECT_EQ(verdict(1, 100, 100, 1319, 3), "passed");
}

TEST(TaskGates, AgainstARow) {
  const auto verdict = [](double accuracy, double threshold, int right, int count) {
    return verdict_of(row_gate({.accuracy = accuracy}, threshold, "", {scores(right, count), {}, 25}));
  };
  EXPECT_EQ(verdict(30.56, 28.743, 1180, 4104), "passed");
  EXPECT_EQ(verdict(30.56, 28.743, 1179, 4104), "too low");
  EXPECT_THAT(verdict(0, -1.8, 3000, 4104), HasSubstr("the row's accuracy of 0"));
  EXPECT_THAT(verdict(40, 16.3, 20, 24), HasSubstr("a threshold of 16.3"));
  EXPECT_THAT(verdict(55, 31.3, 8, 24), HasSubstr("the model's score of 33.3"));
  const QuestionScores hundred{scores(70, 100), {}, 25};  // Wilson's interval starts at 60.4.
  EXPECT_EQ(verdict_of(row_loss_gate(10, {.accuracy = 70}, hundred)), "passed");
  EXPECT_THAT(verdict_of(row_loss_gate(9, {.accuracy = 70}, hundred)), HasSubstr("reaches 60.4"));
}

}  // namespace
}  // namespace tare
