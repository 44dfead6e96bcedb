#include "kernels/rounding.h"

#include <gmock/gmock.h>

#include "base/threads.h"
#include "kernels/convert.h"
#include "support/kernels.h"

namespace tare {
namespace {

using Bytes = std::vector<uint8_t>;
using testing::ElementsAre;

// The magnitudes, by code.
std::vector<double> e4m3_points() {
  std::vector<double> points(127);
  for (int code = 0; code < 127; ++code) {
    points[code] = std::ldexp(code < 8 ? 2 * code : 8 + (code % 8), (code / 8) - 10);
  }
  return points;
}
const std::vector<double> kE4M3Points = e4m3_points();
const std::vector<double> kE2M1Points{0, 0.5, 1, 1.5, 2, 3, 4, 6};

int nearest(const std::vector<double>& points, double value) {
  int code = 0;
  for (; code + 1 < std::ssize(points); ++code) {
    const double middle = (points[code] + points[code + 1]) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return code;
}

struct Encoded {
  Bytes codes;
  Bytes scales;
  double error = 0;
  double weight = 0;

  bool operator==(const Encoded&) const = default;
};

Bytes bytes_of(const Buffer& buffer) {
  const auto* first = reinterpret_cast<const uint8_t*>(buffer.bytes().data());
  return {first, first + buffer.bytes().size()};
}

Encoded encoded(const std::vector<float>& weights, const WeightRounding& rounding) {
  QuantizedTensor tensor;
  const SquaredSums sums = encode(as_rows(weights.data(), 1, std::ssize(weights)), rounding, tensor);
  return {bytes_of(tensor.codes), bytes_of(tensor.scales), sums.error, sums.weight};
}

double square(double value) { return value * value; }

double block_peak(const float* block) {
  return std::abs(*std::max_element(block, block + 16, [](float a, float b) { return std::abs(a) < std::abs(b); }));
}

// Steps and quotients are F32, as in ModelOpt.
Encoded reference(const std::vector<float>& weights, const Format& format, float scale) {
  Encoded out;
  const std::vector<double>& points = format.block > 0 ? kE2M1Points : kE4M3Points;
  float step = scale;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (format.block > 0 && i % 16 == 0) {
      const float exact = static_cast<float>(block_peak(&weights[i])) / (6 * scale);
      out.scales.push_back(exact == 0 ? 0x38 : std::max(1, nearest(kE4M3Points, exact)));
      step = static_cast<float>(kE4M3Points[out.scales.back()]) * scale;
    }
    const float quotient = weights[i] / step;
    const int code = nearest(points, quotient);
    out.error += square((points[code] * step) - std::abs(weights[i]));
    out.weight += square(weights[i]);
    if (format.block == 0) {
      out.codes.push_back(code | (std::signbit(quotient) ? 0x80 : 0));
    } else {
      if (i % 2 == 0) out.codes.push_back(0);
      out.codes.back() |= (code | (quotient < 0 ? 8 : 0)) << (i % 2 * 4);
    }
  }
  return out;
}

// Blocks of very different sizes, some of them zero.
std::vector<float> uneven_weights(int64_t count, float peak) {
  std::vector<float> weights = normal_values(count, 1);
  for (int64_t i = 0; i < count; ++i) {
    weights[i] *= i / 16 % 7 == 3 ? 0 : std::ldexp(1.0F, -static_cast<int>(i / 16 % 23));
  }
  const float top = amax(as_rows(weights.data(), 1, count));
  for (float& weight : weights) weight = weight / top * peak;
  return weights;
}

void expect_reference(const std::vector<float>& weights, const Format& format, float scale) {
  const Encoded wanted = reference(weights, format, scale);
  on_each_target([&] {
    const Encoded found = encoded(weights, {.format = format, .tensor_scale = scale});
    EXPECT_EQ(found.codes, wanted.codes);
    EXPECT_EQ(found.scales, wanted.scales);
    EXPECT_NEAR(found.error, wanted.error, (1e-4 * wanted.error) + (1e-12 * wanted.weight));
    EXPECT_NEAR(found.weight, wanted.weight, 1e-5 * wanted.weight);
  });
}

TEST(Encode, GivesModelOptsTestVector) {
  on_each_target([] {
    const Encoded found =
        encoded({0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6, 0, -0.0F, -0.1F, -0.75, -2.5, -5, 1, -6}, {.format = kNvfp4});
    EXPECT_THAT(found.scales, ElementsAre(0x38));
    EXPECT_THAT(found.codes, ElementsAre(0x20, 0x42, 0x64, 0x76, 0x00, 0xA8, 0xEC, 0xF2));
  });
}

TEST(Encode, MatchesTheReferenceAtAnySize) {
  for (const int64_t count : {1, 7, 1023, 1025, 65536 + 33}) {
    SCOPED_TRACE(count);
    expect_reference(uneven_weights(count, 0.3F), kFp8, 0.3F / 448);
  }
  for (const int64_t count : {16, 48, 1008, 1024, 1040, 65536 + 80}) {
    SCOPED_TRACE(count);
    expect_reference(uneven_weights(count, 0.3F), kNvfp4, 0.3F / 2688);
  }
}

TEST(Encode, MatchesTheReferenceForHugeAndTinyWeights) {
  for (const Format& format : {kFp8, kNvfp4}) {
    for (const float peak : {3e38F, 1e20F, 1e-20F, 1e-35F}) {
      SCOPED_TRACE(peak);
      expect_reference(uneven_weights(1200, peak), format, std::max(peak / format.largest(), 0x1p-100F));
    }
  }
}

TEST(Encode, SaturatesWithoutGivingNan) {
  const std::vector<float> weights = normal_values(160, 2, 1e6F);
  expect_reference(weights, kFp8, 1);
  expect_reference(weights, kNvfp4, 1);
  on_each_target([&] {
    EXPECT_THAT(encoded(weights, {.format = kNvfp4, .candidates = all_candidates(kNvfp4)}).scales, testing::Each(0x7E));
  });
}

TEST(Encode, AZeroBlockHasAScaleOfOne) {
  on_each_target([] {
    EXPECT_EQ(encoded(std::vector<float>(16, -0.0F), {.format = kNvfp4, .candidates = all_candidates(kNvfp4)}),
              (Encoded{.codes = Bytes(8), .scales = {0x38}}));
  });
}

TEST(Encode, RoundsTheQuotientOnlyOnce) {
  // Each is just above the tie between 1 and 1.125, by less than a step of F16 or of BF16.
  const std::vector<float> weights{1.0625F + 0x1p-12F, 1.0625F + 0x1p-9F, 1e9F};
  on_each_target([&] { EXPECT_THAT(encoded(weights, {.format = kFp8}).codes, ElementsAre(0x39, 0x39, 0x7E)); });
}

TEST(Encode, IsTheSameOnEveryTargetAndThreadCount) {
  const std::vector<float> weights = uneven_weights((3 * 65536) + 48, 2);
  for (const WeightRounding& rounding :
       std::vector<WeightRounding>{{.format = kFp8, .tensor_scale = 0.005F},
                                   {.format = kNvfp4, .tensor_scale = 0.0013F, .candidates = all_candidates(kNvfp4)}}) {
    const Encoded first = encoded(weights, rounding);
    on_each_target([&] {
      for (const int threads : {1, 3}) {
        const ThreadLimit limit(threads);
        EXPECT_TRUE(encoded(weights, rounding) == first) << threads;
      }
    });
  }
}

double block_error(const float* block, double step) {
  double error = 0;
  for (int i = 0; i < 16; ++i) {
    error += square((kE2M1Points[nearest(kE2M1Points, block[i] / step)] * step) - std::abs(block[i]));
  }
  return error;
}

TEST(Encode, TheSearchFindsTheBestScaleInItsWindow) {
  const std::vector<float> weights = uneven_weights(16 * 500, 1);
  constexpr float kScale = 1.0F / 2688;
  const Encoded plain = reference(weights, kNvfp4, kScale);
  on_each_target([&] {
    const Encoded found =
        encoded(weights, {.format = kNvfp4, .tensor_scale = kScale, .candidates = all_candidates(kNvfp4)});
    double total = 0;
    for (size_t block = 0; block < plain.scales.size(); ++block) {
      const auto error_at = [&](int code) { return block_error(&weights[16 * block], kE4M3Points[code] * kScale); };
      const int lowest = std::max(1, plain.scales[block] - 2);
      const int highest = std::min(126, plain.scales[block] + 6);
      ASSERT_THAT(found.scales[block], testing::AllOf(testing::Ge(lowest), testing::Le(highest)));
      const double error = error_at(found.scales[block]);
      for (int code = lowest; code <= highest; ++code) ASSERT_LE(error, error_at(code) * (1 + 1e-5)) << block;
      total += error;
    }
    EXPECT_NEAR(found.error, total, 1e-4 * total);
    EXPECT_LT(found.error, 0.9 * plain.error);
  });
}

TEST(Decode, GivesElementTimesScalesAndIsExactInBf16) {
  const std::vector<float> weights = uneven_weights(int64_t{1367} * 48, 1);
  QuantizedTensor tensor;
  encode(as_rows(weights.data(), 1367, 48), {.format = kNvfp4, .tensor_scale = 1.0F / 2688}, tensor);
  const Bytes codes = bytes_of(tensor.codes);
  const Bytes scales = bytes_of(tensor.scales);
  Strided out(1367, 48, 0);
  on_each_target([&] {
    for (const auto& [dtype, multiplier] : {std::pair(DType::kBf16, 1.0), std::pair(DType::kF32, 0.375)}) {
      Buffer buffer;
      widen_into(decode(tensor, static_cast<float>(multiplier), dtype, buffer), out.view());
      const auto wanted = [&](int64_t row, int64_t col) {
        const int64_t i = (row * 48) + col;
        const int code = (codes[i / 2] >> (i % 2 * 4)) & 15;
        return (code < 8 ? 1 : -1) * kE2M1Points[code % 8] * kE4M3Points[scales[i / 16]] * multiplier;
      };
      EXPECT_TRUE(out.matches(wanted, 0));
    }
  });
}

TEST(RoundValues, RoundsInPlaceWithBlockScalesThatMayVanishOrSaturate) {
  for (const float deviation : {1e-3F, 1.0F, 1e3F}) {
    Strided in(3, 1040, 3, deviation);
    const auto wanted = [&](int64_t row, int64_t col) {
      const float exact = static_cast<float>(block_peak(in.view().row(row) + (col / 16 * 16))) / 3;
      const double scale = kE4M3Points[nearest(kE4M3Points, exact)];
      if (scale == 0) return 0.0;
      return std::copysign(kE2M1Points[nearest(kE2M1Points, in(row, col) / (scale * 0.5))] * scale * 2, in(row, col));
    };
    on_each_target([&] {
      Strided out = in;
      round_values(out.view(), {.format = kNvfp4, .scale = 0.5F}, 2, out.view());
      EXPECT_TRUE(out.matches(wanted, 0));
    });
  }
}

TEST(RoundValues, KeepsNan) {
  for (const Format& format : {kFp8, kNvfp4}) {
    on_each_target([&] {
      Strided values(1, 32, 4);
      values.view().data[21] = NAN;
      round_values(values.view(), {.format = format}, 1, values.view());
      EXPECT_TRUE(std::isnan(values(0, 21)));
      EXPECT_FALSE(std::isnan(values(0, 3)));
    });
  }
}

}  // namespace
}  // namespace tare
