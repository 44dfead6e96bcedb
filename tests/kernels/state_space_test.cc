#include "kernels/state_space.h"

#include "support/kernels.h"

namespace tare {
namespace {

TEST(ConvolveCausally, SeesOnlyEarlierTokensAlsoInAShortSequence) {
  constexpr int64_t kCols = 37;
  const std::vector<float> biases = normal_values(kCols, 1);
  for (const auto& [rows, count] : {std::pair(1, 4), {3, 4}, {20, 4}, {9, 1}}) {
    for (const std::span<const float> bias : {std::span<const float>(), std::span<const float>(biases)}) {
      Strided in(rows, kCols, 2);
      Strided taps(kCols, count, 3);
      const auto wanted = [&](int64_t row, int64_t col) {
        double sum = bias.empty() ? 0 : bias[col];
        for (int64_t back = 0; back < count && back <= row; ++back) {
          sum += in(row - back, col) * taps(col, count - 1 - back);
        }
        return sum;
      };
      on_each_target([&] {
        Strided out(rows, kCols, 4);
        convolve_causally(in.view(), taps.view(), bias, out.view());
        EXPECT_TRUE(out.matches(wanted, 1e-6));
      });
    }
  }
}

// The reference sums over earlier tokens, as attention would, and keeps no state.
TEST(Scan, MatchesItsUnrolledForm) {
  constexpr int64_t kTokens = 24;
  constexpr int64_t kHeads = 6;
  constexpr int64_t kGroups = 2;
  const std::vector<float> a_log = normal_values(kHeads, 1);
  const std::vector<float> dt_bias{0, -1, -3, -100, 1, 100};
  const std::vector<float> d = normal_values(kHeads, 2);
  const StateSpace system{kGroups, a_log, dt_bias, d, 0.05F};
  for (const auto& [head_size, state_size] : {std::pair(1, 1), {19, 7}, {32, 16}}) {
    Strided dt(kTokens, kHeads, 3);
    Strided b(kTokens, kGroups * state_size, 4);
    Strided c(kTokens, kGroups * state_size, 5);
    const Strided in(kTokens, kHeads * head_size, 6);
    const auto wanted = [&](int64_t row, int64_t col) {
      const int64_t head = col / head_size;
      const int64_t first = head / (kHeads / kGroups) * state_size;
      double sum = d[head] * in(row, col);
      double elapsed = 0;
      for (int64_t token = row; token >= 0; --token) {
        const double step = std::max(std::log1p(std::exp(dt(token, head) + dt_bias[head])), 0.05);
        double score = 0;
        for (int64_t i = first; i < first + state_size; ++i) score += c(row, i) * b(token, i);
        sum += score * std::exp(-elapsed * std::exp(a_log[head])) * step * in(token, col);
        elapsed += step;
      }
      return sum;
    };
    on_each_target([&] {
      Strided out = in;
      scan(system, dt.view(), b.view(), c.view(), out.view());
      EXPECT_TRUE(out.matches(wanted, 1e-4));
    });
  }
}

}  // namespace
}  // namespace tare
