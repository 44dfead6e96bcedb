#include "kernels/routing.h"

#include <gmock/gmock.h>

#include <cmath>

namespace tare {
namespace {

TEST(AssignExperts, TakesTheTopOfASoftmaxAndTheEarlierOfEquals) {
  const std::vector<float> logits{std::log(4.0F), 0, 0, std::log(2.0F), 0, 0, 0, 0};
  for (const bool renormalize : {false, true}) {
    std::vector<Assignment> experts(4);
    assign_experts({.chosen = 2, .renormalize = renormalize}, {}, {logits.data(), 2, 4}, 10, experts);
    EXPECT_THAT(experts[0].tokens, testing::ElementsAre(10, 11));
    EXPECT_THAT(experts[1].tokens, testing::ElementsAre(11));
    EXPECT_THAT(experts[2].tokens, testing::IsEmpty());
    ASSERT_THAT(experts[3].tokens, testing::ElementsAre(10));
    EXPECT_FLOAT_EQ(experts[3].weights[0], renormalize ? 2.0F / 6 : 2.0F / 8);
    EXPECT_FLOAT_EQ(experts[1].weights.at(0), renormalize ? 0.5F : 0.25F);
  }
}

TEST(AssignExperts, GroupsAndTheBiasDecideTheChoiceButNotTheWeight) {
  // Expert 0 scores highest, but the other group's best two have the larger sum. There the bias favours expert 3.
  const std::vector<float> logits{5, -5, 1, 0};
  const std::vector<float> bias{0, 0, 0, 0.3F};
  const std::vector<float> gains{1, 1, 1, 3};
  std::vector<Assignment> experts(4);
  assign_experts({.chosen = 1, .scoring = Scoring::kSigmoid, .scale = 2.5, .groups = 2, .open_groups = 1},
                 {bias, gains}, {logits.data(), 1, 4}, 0, experts);
  EXPECT_THAT(experts[0].tokens, testing::IsEmpty());
  EXPECT_THAT(experts[3].weights, testing::ElementsAre(0.5F * 2.5F * 3));
}

}  // namespace
}  // namespace tare
