#include "kernels/softmax.h"

#include "support/kernels.h"

namespace tare {
namespace {

constexpr int64_t kVocabulary = 1003;

std::vector<LogitTally> tallied(ConstMatrix logits, ConstMatrix other, int64_t tile) {
  std::vector<LogitTally> tallies(logits.rows);
  for (const Range tokens : cut(logits.cols, tile)) {
    tally_logits(logits.with_cols(tokens), other.rows > 0 ? other.with_cols(tokens) : other, tokens.first, tallies);
  }
  return tallies;
}

double log_partition(const float* logits) {
  const double top = *std::max_element(logits, logits + kVocabulary);
  double total = 0;
  for (int64_t i = 0; i < kVocabulary; ++i) total += std::exp(logits[i] - top);
  return top + std::log(total);
}

TEST(LogitTally, MatchesTheReferenceForAnyTile) {
  for (const float deviation : {0.1F, 4.0F, 200.0F}) {
    Strided p(3, kVocabulary, 1, deviation);
    Strided q(3, kVocabulary, 2, deviation);
    for (int64_t i = 0; i < kVocabulary; ++i) p.view().row(1)[i] -= 100;
    for (const int64_t tile : {1, 7, 64, 500, 1003}) {
      on_each_target([&] {
        const std::vector<LogitTally> of_p = tallied(p.view(), q.view(), tile);
        const std::vector<LogitTally> of_q = tallied(q.view(), {}, tile);
        for (int64_t row = 0; row < 3; ++row) {
          const float* logits = p.view().row(row);
          const double log_p = log_partition(logits);
          const double log_q = log_partition(q.view().row(row));
          double kl = 0;
          for (int64_t i = 0; i < kVocabulary; ++i) {
            kl += std::exp(p(row, i) - log_p) * (p(row, i) - log_p - q(row, i) + log_q);
          }
          EXPECT_NEAR(of_p[row].log_partition(), log_p, 1e-5);
          EXPECT_NEAR(kl_divergence(of_p[row], of_q[row]), kl, 1e-4 * (1 + kl));
          EXPECT_EQ(of_p[row].top_token, std::max_element(logits, logits + kVocabulary) - logits);
        }
      });
    }
  }
}

TEST(LogitTally, EqualModelsDivergeByNothingAndTheFirstTopTokenWins) {
  Strided p(1, kVocabulary, 1);
  p.view().data[70] = p.view().data[75] = p.view().data[900] = 9;
  on_each_target([&] {
    const LogitTally tally = tallied(p.view(), p.view(), 64)[0];
    EXPECT_EQ(kl_divergence(tally, tallied(p.view(), {}, 64)[0]), 0);
    EXPECT_EQ(tally.top_token, 70);
  });
}

TEST(PickLogits, FindsEachTargetInItsTileAndLeavesARowWithoutOne) {
  Strided p(4, kVocabulary, 1);
  const std::vector<int32_t> targets{0, 64, 1002};
  std::vector<float> picked(4, -99);
  for (const Range tile : cut(kVocabulary, 64)) pick_logits(p.view().with_cols(tile), tile.first, targets, picked);
  for (int64_t row = 0; row < 4; ++row) EXPECT_EQ(picked[row], row < 3 ? p(row, targets[row]) : -99);
}

TEST(LogitTally, ALogitThatOverflowedSpoilsTheResult) {
  for (const float bad : {NAN, INFINITY}) {
    for (const int64_t place : {0, 500, 1002}) {
      Strided p(1, kVocabulary, 1);
      p.view().data[place] = bad;
      on_each_target(
          [&] { EXPECT_FALSE(std::isfinite(tallied(p.view(), {}, 100)[0].log_partition())) << bad << place; });
    }
  }
}

}  // namespace
}  // namespace tare
