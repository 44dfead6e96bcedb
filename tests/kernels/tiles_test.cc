// Formats whose scales are floats, and the MX formats, against their definitions.
#include <gmock/gmock.h>

#include "kernels/rounding.h"
#include "support/kernels.h"

namespace tare {
namespace {

std::vector<float> decoded(const QuantizedTensor& codes) {
  Buffer buffer;
  const auto* values = reinterpret_cast<const float*>(decode(codes, 1, DType::kF32, buffer).data);
  return {values, values + (codes.rows * codes.cols)};
}

std::vector<int> as_ints(const Buffer& buffer) {
  std::vector<int> values;
  for (const std::byte byte : buffer.bytes()) values.push_back(std::to_integer<int>(byte));
  return values;
}

TEST(Tiles, IntegersAreTheNearestStepsOfTheirBlock) {
  constexpr int64_t kRows = 5;
  constexpr int64_t kCols = 144;
  const std::vector<float> weights = normal_values(kRows * kCols, 1);
  on_each_target([&] {
    for (const Format& format : std::vector<Format>{{.element = kInt4, .block = 16},
                                                    {.element = kInt4, .block = 48},
                                                    {.element = kInt4, .block = kWholeRow},
                                                    {.element = kInt8, .block = kWholeRow}}) {
      const int64_t block = format.block_cols(kCols);
      std::vector<float> expected;
      for (auto first = weights.begin(); first != weights.end(); first += block) {
        const float scale =
            std::abs(*std::ranges::max_element(first, first + block, {}, [](float value) { return std::abs(value); })) /
            format.element.largest;
        for (const float value : std::span(first, block)) expected.push_back(std::nearbyint(value / scale) * scale);
      }
      QuantizedTensor codes;
      encode(as_rows(weights.data(), kRows, kCols), {.format = format}, codes);
      EXPECT_EQ(decoded(codes), expected) << describe(format);
    }
  });
}

TEST(Tiles, Mxfp4RoundsItsScaleUpAndItsTiesTowardZero) {
  std::vector<float> weights{0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6, 0, -0.0F, -0.1F, -0.75, -2.5, -5, 1, -6};
  weights.resize(32);
  std::vector<int> expected{0x10, 0x32, 0x54, 0x76, 0x88, 0x98, 0xEC, 0xF2};
  expected.resize(16, 0x88);
  on_each_target([&] {
    QuantizedTensor codes;
    encode(as_rows(weights.data(), 1, 32), {.format = kMxfp4}, codes);
    EXPECT_EQ(as_ints(codes.codes), expected);
    EXPECT_THAT(as_ints(codes.scales), testing::ElementsAre(0x7F));
  });
}

TEST(Tiles, TheReportedErrorIsTheRealOneAndTheSearchLowersIt) {
  constexpr int64_t kRows = 131;
  constexpr int64_t kCols = 160;
  const std::vector<float> weights = normal_values(kRows * kCols, 2);
  const std::vector<Format> formats{
      kFp8Rows,
      kFp8Tiles,
      kMxfp4,
      kMxfp8,
      {.element = kInt4, .block = 32, .scale = DType::kBf16, .rule = ScaleRule::kCompressedTensors},
      {.element = kInt4, .block = 32, .scale = DType::kF16, .zero_point = true, .rule = ScaleRule::kAwq},
      {.element = kInt8, .block = kWholeRow, .scale = DType::kF16, .zero_point = true, .rule = ScaleRule::kGptq}};
  on_each_target([&] {
    for (const Format& format : formats) {
      std::vector<double> errors;
      for (const Range candidates : {Range{0, 1}, all_candidates(format)}) {
        QuantizedTensor codes;
        const SquaredSums sums =
            encode(as_rows(weights.data(), kRows, kCols), {.format = format, .candidates = candidates}, codes);
        double& error = errors.emplace_back();
        const std::vector<float> values = decoded(codes);
        for (size_t i = 0; i < values.size(); ++i) error += std::pow(values[i] - weights[i], 2);
        EXPECT_NEAR(sums.error / error, 1, 1e-3) << describe(format);
        EXPECT_LT(std::sqrt(error / sums.weight), format.element.bits == 4 ? 0.15 : 0.03) << describe(format);
      }
      EXPECT_LE(errors[1], errors[0] * (format.element == kInt4 ? 0.97 : 1.000001)) << describe(format);
    }
  });
}

TEST(Tiles, Int4AndMxfp4AreSearchedByFourthPowersAndEightBitsBySquares) {
  constexpr int64_t kBlock = 32;
  const std::vector<float> weights = normal_values(200 * kBlock, 3);
  const auto losses = [&](const Format& format, Range candidates) {
    QuantizedTensor codes;
    encode(as_rows(weights.data(), 200, kBlock), {.format = format, .candidates = candidates}, codes);
    const std::vector<float> values = decoded(codes);
    std::vector<double> sums(200);
    for (size_t i = 0; i < values.size(); ++i) {
      sums[i / kBlock] += std::pow(values[i] - weights[i], format.element.bits == 4 ? 4 : 2);
    }
    return sums;
  };
  on_each_target([&] {
    for (const Format& format : std::vector<Format>{kMxfp4,
                                                    {.element = kInt4, .block = kBlock},
                                                    {.element = kInt4, .block = kBlock, .zero_point = true},
                                                    {.element = kInt8, .block = kBlock}}) {
      const std::vector<double> found = losses(format, all_candidates(format));
      for (int64_t candidate = 0; candidate < all_candidates(format).end(); ++candidate) {
        const std::vector<double> tried = losses(format, {candidate, 1});
        for (size_t i = 0; i < found.size(); ++i) ASSERT_LE(found[i], tried[i] * 1.001) << describe(format) << i;
      }
    }
  });
}

TEST(Tiles, ZerosAndConstantsSurviveEveryRule) {
  for (const ScaleRule rule :
       {ScaleRule::kModelOpt, ScaleRule::kCompressedTensors, ScaleRule::kAwq, ScaleRule::kGptq}) {
    for (const float value : {0.0F, 3.0F, -0.01F}) {
      const std::vector<float> weights(32, value);
      const Format format{
          .element = kInt4, .block = 32, .scale = DType::kF16, .zero_point = rule >= ScaleRule::kAwq, .rule = rule};
      QuantizedTensor codes;
      // llm-awq's plain range need not hold 0, so only the search can store a constant.
      encode(as_rows(weights.data(), 1, 32),
             {.format = format, .candidates = rule == ScaleRule::kAwq ? all_candidates(format) : Range{0, 1}}, codes);
      EXPECT_THAT(decoded(codes), testing::Each(testing::FloatNear(value, 0.07F * std::abs(value))))
          << static_cast<int>(rule);
    }
  }
}

}  // namespace
}  // namespace tare
