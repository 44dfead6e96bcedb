#include "kernels/rows.h"

#include <numbers>

#include "support/kernels.h"

namespace tare {
namespace {

double normalized(const Strided& in, const Normalization& how, int64_t row, int64_t col) {
  const int64_t first = col / how.group * how.group;
  double mean = 0;
  double variance = 0;
  for (int64_t i = first; how.centred && i < first + how.group; ++i) mean += in(row, i) / how.group;
  for (int64_t i = first; i < first + how.group; ++i) variance += std::pow(in(row, i) - mean, 2) / how.group;
  const double value = (in(row, col) - mean) / std::sqrt(variance + how.epsilon);
  return (value * (how.gain.empty() ? 1 : how.gain[col % how.gain.size()] + how.gain_offset)) +
         (how.bias.empty() ? 0 : how.bias[col % how.bias.size()]);
}

TEST(Normalize, MatchesTheReferenceForWholeRowsAndForHeads) {
  const std::vector<float> per_column = normal_values(111, 1);
  const std::vector<float> per_head = normal_values(37, 2);
  Strided in(3, 111, 3);
  for (int64_t col = 0; col < 111; ++col) in.view().row(1)[col] += 30;
  std::fill_n(in.view().row(2), 111, 0.0F);
  for (const Normalization& how : std::vector<Normalization>{
           {.epsilon = 0.1F, .group = 111},
           {.centred = true, .epsilon = 1e-5F, .group = 111, .gain = per_column, .bias = per_column},
           {.epsilon = 1e-6F, .group = 37, .gain = per_head},
           {.epsilon = 1e-6F, .group = 37, .gain = per_column, .gain_offset = 1},
           {.centred = true, .epsilon = 1e-6F, .group = 37, .gain = per_column, .bias = per_head}}) {
    on_each_target([&] {
      Strided out = in;
      normalize(out.view(), how, out.view());
      EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return normalized(in, how, row, col); }, 3e-5));
    });
  }
}

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) / 2;
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kReluSquared:
      return std::max(x, 0.0) * x;
    case Activation::kIdentity:
      return x;
  }
  return NAN;
}

TEST(Activate, MatchesTheReferenceFromTinyToHugeAndKeepsNan) {
  for (const Activation activation : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kRelu,
                                      Activation::kReluSquared, Activation::kIdentity}) {
    for (const float deviation : {1e-3F, 2.0F, 60.0F, 1e5F, 1e15F}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(activation) << " at " << deviation);
      Strided in(2, 301, 1, deviation);
      in.view().data[0] = NAN;
      in.view().data[1] = -NAN;
      Strided up(2, 301, 2);
      on_each_target([&] {
        Strided plain = in;
        activate(activation, plain.view());
        EXPECT_TRUE(plain.matches([&](int64_t r, int64_t c) { return activated(activation, in(r, c)); }, 1e-6));
        Strided gated = in;
        activate_gated(activation, gated.view(), up.view());
        EXPECT_TRUE(gated.matches([&](int64_t r, int64_t c) { return plain(r, c) * up(r, c); }, 1e-7));
      });
    }
  }
}

TEST(ActivateClippedPairs, MatchesTheReferenceAndKeepsNan) {
  for (const int64_t cols : {1, 3, 8, 9, 16, 25, 70}) {
    Strided pairs(3, 2 * cols, 1, 6);
    pairs.view().row(1)[0] = NAN;
    pairs.view().row(2)[1] = NAN;
    const auto wanted = [&](int64_t row, int64_t col) {
      const double gate = std::min(pairs(row, 2 * col), 7.0);
      return gate / (1 + std::exp(-1.75 * gate)) * (std::clamp(pairs(row, (2 * col) + 1), -7.0, 7.0) + 1);
    };
    on_each_target([&] {
      Strided out(3, cols, 2);
      activate_clipped_pairs(pairs.view(), 1.75F, 7, out.view());
      EXPECT_TRUE(out.matches(wanted, 1e-6));
    });
  }
}

TEST(Rows, CapAndClipFromTinyToHugeAndKeepNan) {
  for (const float deviation : {1e-3F, 30.0F, 1e4F, 1e30F}) {
    Strided in(2, 101, 1, deviation);
    in.view().data[0] = NAN;
    on_each_target([&] {
      Strided capped = in;
      soft_cap(capped.view(), 30);
      EXPECT_TRUE(capped.matches([&](int64_t r, int64_t c) { return 30 * std::tanh(in(r, c) / 30); }, 1e-6));
      Strided clipped = in;
      clip(clipped.view(), -8, 8);
      EXPECT_TRUE(clipped.matches([&](int64_t r, int64_t c) { return std::clamp(in(r, c), -8.0, 8.0); }, 0));
    });
  }
}

TEST(SeparatePairs, MovesPairsApartAndLeavesTheRestOfAHead) {
  for (const auto& [size, pairs] : {std::pair(2, 1), {64, 32}, {38, 19}, {21, 5}}) {
    const Strided in(4, 3 * size, 1);
    const auto wanted = [&](int64_t row, int64_t col) {
      const int64_t i = col % size;
      return in(row, i >= 2 * pairs ? col : col - i + (2 * (i % pairs)) + (i / pairs));
    };
    on_each_target([&] {
      Strided out = in;
      separate_pairs(out.view(), size, 2 * pairs);
      EXPECT_TRUE(out.matches(wanted, 0));
    });
  }
}

TEST(Rows, AddScaleAndShift) {
  const std::vector<float> bias = normal_values(35, 1);
  const Strided in(3, 35, 2);
  Strided other(3, 35, 3);
  on_each_target([&] {
    Strided out = in;
    add_into(other.view(), out.view());
    scale_and_shift(out.view(), 3, {});
    scale_and_shift(out.view(), 1, bias);
    scale_and_shift(out.view(), 0.5F, bias);
    const auto wanted = [&](int64_t r, int64_t c) { return 1.5 * (in(r, c) + other(r, c) + bias[c]); };
    EXPECT_TRUE(out.matches(wanted, 1e-6));
  });
}

TEST(RotateHeads, TurnsPairsAndLeavesTheRestOfAHead) {
  for (const auto& [size, pairs] : {std::pair(2, 1), {64, 32}, {38, 19}, {21, 5}}) {
    const Strided in(4, 3 * size, 1);
    Strided cosines(4, pairs, 2);
    Strided sines(4, pairs, 3);
    const auto wanted = [&](int64_t row, int64_t col) {
      const int64_t i = col % size;
      if (i >= 2 * pairs) return in(row, col);
      const double partner = i < pairs ? -in(row, col + pairs) : in(row, col - pairs);
      return (in(row, col) * cosines(row, i % pairs)) + (partner * sines(row, i % pairs));
    };
    on_each_target([&] {
      Strided out = in;
      rotate_heads(out.view(), size, cosines.view(), sines.view());
      EXPECT_TRUE(out.matches(wanted, 1e-6));
    });
  }
}

}  // namespace
}  // namespace tare
