#include "eval/sampling.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "eval/speculation.h"

namespace tare {
namespace {

using testing::ElementsAre;

// Of 20,000 draws from the probabilities 0.1, 0.4, 0.05, 0.3 and 0.15.
void expect_shares(const Sampling& sampling, const std::vector<double>& weights) {
  constexpr int kDraws = 20'000;
  std::vector<float> logits;
  for (const float probability : {0.1F, 0.4F, 0.05F, 0.3F, 0.15F}) logits.push_back(std::log(probability) + 30);
  std::vector<double> counts(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) ++counts[choose_token(logits, sampling, draw / 100, draw % 100)];
  double total = 0;
  for (const double weight : weights) total += weight;
  for (size_t token = 0; token < logits.size(); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(counts[token] / kDraws, share, 4 * std::sqrt(share * (1 - share) / kDraws)) << token;
  }
}

TEST(Sampling, FollowsTemperatureAndThenTopP) {
  expect_shares({}, {0, 1, 0, 0, 0});
  expect_shares({.temperature = 1e-300}, {0, 1, 0, 0, 0});
  expect_shares({.temperature = 1}, {10, 40, 5, 30, 15});
  expect_shares({.temperature = 0.5, .seed = 9}, {100, 1600, 25, 900, 225});
  expect_shares({.temperature = 1, .top_p = 0.8}, {0, 40, 0, 30, 15});
  expect_shares({.temperature = 0.5, .top_p = 0.8}, {0, 16, 0, 9, 0});
  expect_shares({.temperature = 1, .top_p = 1e-9}, {0, 1, 0, 0, 0});
}

// A temperature of 1 has a quicker path, which first draws a part of the vocabulary.
TEST(Sampling, DrawsTheSameTokensFromALargeVocabularyOnBothPaths) {
  std::vector<float> logits(5000);
  for (size_t token = 0; token < logits.size(); ++token) logits[token] = static_cast<float>(token * 7919 % 97) / 8;
  std::fill_n(&logits[1024], 600, -1e30F);
  std::set<int32_t> drawn;
  int different = 0;
  for (int draw = 0; draw < 500; ++draw) {
    const int32_t token = choose_token(logits, {.temperature = 1}, draw, 0);
    different += token != choose_token(logits, {.temperature = 1 + 1e-12}, draw, 0) ? 1 : 0;
    drawn.insert(token);
  }
  EXPECT_LE(different, 1);
  EXPECT_GT(drawn.size(), 300);
}

TEST(LookUp, TakesTheLongestEndingAtItsLatestPlace) {
  EXPECT_THAT(look_up_drafts(std::vector{1, 2, 3, 4, 5, 2, 3, 6, 1, 2, 3}, 2), ElementsAre(4, 5));
  EXPECT_THAT(look_up_drafts(std::vector{2, 3, 4, 2, 3, 6, 1, 2, 3}, 9), ElementsAre(6, 1, 2, 3));
  EXPECT_THAT(look_up_drafts(std::vector{1, 2, 3, 2}, 4), ElementsAre());
  EXPECT_THAT(look_up_drafts(std::vector{1}, 4), ElementsAre());
}

}  // namespace
}  // namespace tare
