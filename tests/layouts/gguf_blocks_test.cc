#include "layouts/gguf/blocks.h"

#include <cmath>

#include "formats/ggml.h"
#include "kernels/rounding.h"
#include "support/kernels.h"

namespace tare {
namespace {

constexpr int64_t kBlockRows = 70;

std::vector<float> values_in(const QuantizedTensor& codes) {
  Buffer buffer;
  const auto* values = reinterpret_cast<const float*>(decode(codes, 1, DType::kF32, buffer).data);
  return {values, values + (codes.rows * codes.cols)};
}

// The rows have sizes from below F16's subnormals upwards. One is zeros, one positive, and one has a lone outlier.
std::vector<float> rows_of_all_sizes() {
  std::vector<float> values = normal_values(kBlockRows * kSuperBlock, 1);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const auto row = static_cast<int>(i / kSuperBlock);
    if (row < 40) values[i] = row == 0 ? 0 : std::ldexp(values[i], row - 30);
    if (row == 40) values[i] = 1 + std::abs(values[i]);
    if (i == 41 * kSuperBlock) values[i] = -3000;
  }
  return values;
}

TEST(GgmlBlocks, HoldExactlyWhatWasRounded) {
  const std::vector<float> values = rows_of_all_sizes();
  for (const Scheme& scheme : ggml_types()) {
    SCOPED_TRACE(scheme.name);
    const GgmlType& type = *find_ggml_type(scheme.name);
    on_each_target([&] {
      QuantizedTensor codes;
      encode(as_rows(values.data(), kBlockRows, kSuperBlock),
             {.format = scheme.weights, .candidates = all_candidates(scheme.weights)}, codes);
      std::vector<std::byte> blocks(type.bytes_of(std::ssize(values)));
      pack_blocks(type, codes, blocks.data());
      QuantizedTensor again;
      again.reshape(scheme.weights, kBlockRows, kSuperBlock);
      unpack_blocks(type, blocks.data(), again);
      ASSERT_TRUE(values_in(again) == values_in(codes));
      EXPECT_LT(std::abs(values_in(again)[0]), 1e-7);
    });
  }
}

// The limits are the errors of ggml's own rounding on such values.
TEST(GgmlBlocks, RoundNormalValuesAsWellAsGgml) {
  const std::vector<float> values = normal_values(kBlockRows * kSuperBlock, 2);
  const std::vector<std::pair<const char*, double>> limits{
      {"Q2_K", 0.297}, {"Q3_K", 0.152}, {"Q4_0", 0.086}, {"IQ4_NL", 0.077}, {"IQ4_XS", 0.078}, {"Q4_K", 0.072},
      {"Q4_1", 0.079}, {"Q5_0", 0.043}, {"Q5_K", 0.037}, {"Q5_1", 0.038},   {"Q6_K", 0.018},   {"Q8_0", 0.0054}};
  for (const auto& [name, limit] : limits) {
    const Format& format = find_ggml_scheme(name)->weights;
    on_each_target([&] {
      QuantizedTensor codes;
      const SquaredSums sums = encode(as_rows(values.data(), kBlockRows, kSuperBlock),
                                      {.format = format, .candidates = all_candidates(format)}, codes);
      EXPECT_LT(std::sqrt(sums.error / sums.weight), limit) << describe(format);
    });
  }
}

TEST(GgmlBlocks, GiveEachValueItsNearestLevelOfIq4) {
  std::vector<float> values;
  for (int quarter = -508; quarter < 452; ++quarter) {
    if (values.size() % 32 == 0) values.push_back(-127);
    values.push_back((static_cast<float>(quarter) / 4) + 0.1F);
  }
  values.resize(round_up(std::ssize(values), 32));
  on_each_target([&] {
    QuantizedTensor codes;
    encode(as_rows(values.data(), 1, std::ssize(values)), {find_ggml_scheme("IQ4_NL")->weights}, codes);
    const std::vector<float> found = values_in(codes);
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(found[i], std::ranges::min(kIq4Levels, {}, [&](float level) { return std::abs(level - values[i]); }))
          << values[i];
  });
}

}  // namespace
}  // namespace tare
