#include "methods/scale_search.h"

#include "kernels/convert.h"
#include "methods/method.h"
#include "support/kernels.h"

namespace tare {
namespace {

using Group = std::vector<std::vector<float>>;

FloatRows rows_of(const std::vector<float>& weights) { return as_rows(weights.data(), std::ssize(weights) / 32, 32); }

std::vector<WeightRounding> choose(std::string_view method, const Group& group, const Format& format) {
  std::vector<GroupMember> members;
  for (const std::vector<float>& weights : group) {
    const FloatRows rows = rows_of(weights);
    members.push_back({amax(rows), [rows](const std::function<void(FloatRows)>& use) {
                         for (const Range band : cut(rows.rows, 3)) use(rows.with_rows(band));
                       }});
  }
  return (find_method(method)->searches ? round_by_least_error : round_by_max)(members, format);
}

double error_of(const Group& group, const WeightRounding& rounding) {
  double error = 0;
  QuantizedTensor out;
  for (const std::vector<float>& weights : group) error += encode(rows_of(weights), rounding, out).error;
  return error;
}

const Group kFlat{std::vector<float>(32, 3), std::vector<float>(32, 0), std::vector<float>(32, -7)};

TEST(Max, Nvfp4SharesTheScaleOfTheLargestMember) {
  const std::vector<WeightRounding> roundings = choose("max", kFlat, kNvfp4);
  ASSERT_EQ(roundings.size(), 3);
  for (const WeightRounding& rounding : roundings) {
    EXPECT_EQ(rounding.tensor_scale, 7.0F / 2688);
    EXPECT_EQ(rounding.candidates.count, 1);
  }
}

TEST(Max, Fp8ScalesEachMemberAndZerosTakeTheLargestScale) {
  const std::vector<WeightRounding> roundings = choose("max", kFlat, kFp8);
  EXPECT_EQ(roundings.at(0).tensor_scale, 3.0F / 448);
  EXPECT_EQ(roundings.at(1).tensor_scale, 7.0F / 448);
  EXPECT_EQ(roundings.at(2).tensor_scale, 7.0F / 448);
}

TEST(Mse, SharesAScaleAndBeatsThePlainOne) {
  const Group group{normal_values(320, 1), std::vector<float>(64), normal_values(640, 2, 0.3F)};
  const float peak = amax(rows_of(group[0]));
  for (const Format& format : {kFp8, kNvfp4}) {
    const std::vector<WeightRounding> roundings = choose("mse", group, format);
    ASSERT_EQ(roundings.size(), 3);
    for (const WeightRounding& rounding : roundings) EXPECT_EQ(rounding.tensor_scale, roundings[0].tensor_scale);
    EXPECT_LT(error_of(group, roundings[0]),
              error_of(group, {.format = format, .tensor_scale = peak / format.largest()}));
  }
}

TEST(Methods, ZerosAndExtremesGetUsableScales) {
  for (const char* method : {"max", "mse"}) {
    for (const Format& format : {kFp8, kNvfp4}) {
      for (const float value : {0.0F, 1e-44F, 1e-30F, 1e38F}) {
        const Group group{std::vector<float>(32, value), std::vector<float>(32)};
        for (const WeightRounding& rounding : choose(method, group, format)) {
          EXPECT_TRUE(std::isnormal(rounding.tensor_scale / 512)) << method << " " << value;
          EXPECT_LE(std::sqrt(error_of(group, rounding) / 32), value * (value > 1e-40F ? 0.07 : 1.01)) << method;
        }
      }
    }
  }
}

TEST(Methods, AreFoundByName) {
  EXPECT_EQ(find_method("Best"), nullptr);
  EXPECT_EQ(find_method("MAX")->name, "max");
  EXPECT_EQ(find_method("maximum"), nullptr);
}

TEST(Peak, KeepsTheLargestAndNeverForgetsNan) {
  Peak peak;
  for (const float value : {2.0F, -5.0F, 1.0F}) peak.add({&value, 1, 1});
  EXPECT_EQ(peak.value(), 5);
  for (const float value : {NAN, 9.0F}) peak.add({&value, 1, 1});
  EXPECT_TRUE(std::isnan(peak.value()));
}

}  // namespace
}  // namespace tare
