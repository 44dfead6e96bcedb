#include <gmock/gmock.h>

#include "kernels/attention.h"
#include "support/kernels.h"

namespace tare {
namespace {

TEST(ChooseKeys, KeepsTheTopScoresAcrossPagesInAscendingOrder) {
  constexpr int64_t kSize = 5;
  constexpr int64_t kHeads = 8;
  constexpr int64_t kKept = 4;
  Strided keys(70, kSize, 1);
  Strided queries(3, kHeads * kSize, 2);
  Strided weights(3, kHeads, 3);
  CachePages pages({1, kSize, kSize, true});
  pages.append(keys.view(), keys.view());
  Strided chosen(3, kKept, 4);
  choose_keys(queries.view(), weights.view(), pages, {.window = 40, .chosen = chosen.view()}, chosen.view());
  for (int64_t row = 0; row < 3; ++row) {
    std::vector<std::pair<double, float>> ranked;
    for (int64_t key = 28 + row; key <= 67 + row; ++key) {
      double score = 0;
      for (int64_t head = 0; head < kHeads; ++head) {
        double product = 0;
        for (int64_t i = 0; i < kSize; ++i) product += queries(row, (head * kSize) + i) * keys(key, i);
        score += weights(row, head) * std::max(product, 0.0);
      }
      ranked.emplace_back(score, key);
    }
    std::ranges::sort(ranked, std::greater());
    std::vector<float> wanted(kKept);
    for (int64_t i = 0; i < kKept; ++i) wanted[i] = ranked[i].second;
    std::ranges::sort(wanted);
    EXPECT_THAT(wanted, testing::ElementsAreArray(chosen.view().row(row), kKept));
  }
}

}  // namespace
}  // namespace tare
