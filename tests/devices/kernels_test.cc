#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "devices/cuda_library.h"
#include "devices/device_choice.h"
#include "devices/kernel_check.h"
#include "formats/ggml.h"
#include "kernels/convert.h"
#include "support/gpu.h"
#include "support/kernels.h"

namespace tare {
namespace {

class DeviceKernelsTest : public testing::Test {
  TestGpu gpu_;
  DeviceChoice device_{"cuda"};
};

TEST_F(DeviceKernelsTest, GiveTheCpusResultsOnLargerInputs) {
  EXPECT_THAT(differing_kernels(8), testing::IsEmpty());  // The scan and attention then take several tiles.
}

TEST_F(DeviceKernelsTest, AreAllRunByTheCheck) {
  using AnyKernel = void (*)();
  for (size_t offset = 0; offset < sizeof(DeviceKernels); offset += sizeof(AnyKernel)) {
    DeviceKernels kernels = *current_device()->kernels;
    const AnyKernel trap = [] { throw std::domain_error("reached"); };
    std::memcpy(reinterpret_cast<std::byte*>(&kernels) + offset, reinterpret_cast<const std::byte*>(&trap),
                sizeof trap);
    Device trapped = *current_device();
    trapped.kernels = &kernels;
    const DeviceScope scope(&trapped);
    EXPECT_THROW(differing_kernels(), std::domain_error) << "kernel " << offset / sizeof trap;
  }
}

std::vector<Format> every_format() {
  std::vector<Format> formats;
  for (const ScaleRule rule :
       {ScaleRule::kModelOpt, ScaleRule::kCompressedTensors, ScaleRule::kAwq, ScaleRule::kGptq}) {
    const auto add = [&](Format format) {
      format.rule = rule;
      formats.push_back(format);
    };
    for (const Format& format : {kNvfp4, kMxfp4, kMxfp8, kFp8, kFp8Rows, kFp8Tiles}) add(format);
    add({.element = kE4M3, .block = 128, .block_rows = 128, .power_of_two = true});
    add({.element = kInt8});
    for (const DType scale : {DType::kF32, DType::kBf16, DType::kF16}) {
      add({.element = kInt8, .block = kWholeRow, .scale = scale});
      add({.element = kInt4, .block = 32, .scale = scale});
      add({.element = kInt4, .block = 64, .scale = scale, .zero_point = true});
    }
  }
  return formats;
}

constexpr int64_t kRows = 130;
constexpr int64_t kCols = 192;

// The rows have many sizes. Some are zeros of either sign, have one sign, or hold ties of the grids.
std::vector<float> awkward_weights() {
  std::vector<float> values = normal_values(kRows * kCols, 5);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t row = i / kCols;
    float& value = values[i];
    if (row < 2) value = std::copysign(0.0F, row == 0 ? 1 : value);
    if (row == 2) value = std::abs(value) + 1;
    if (row > 2 && row < 20) value = i % 16 == 0 ? 6 : std::round(8 * value) / 4;
    if (row >= 20 && row < 64) value = std::ldexp(value, static_cast<int>(2 * (22 - row)));
  }
  return values;
}

std::string bytes_of(const QuantizedTensor& tensor) {
  QuantizedTensor own;
  own.assign(tensor, {0, tensor.rows});
  std::string bytes;
  for (const Buffer* part : {&own.codes, &own.scales, &own.zeros, &own.minima, &own.units}) {
    bytes.append(reinterpret_cast<const char*>(part->bytes().data()), part->bytes().size());
  }
  return bytes;
}

std::vector<float> values_of(FloatRows rows) {
  std::vector<float> values(rows.size());
  widen_into(rows, {values.data(), rows.rows, rows.cols});
  return values;
}

TEST_F(DeviceKernelsTest, RoundEveryFormatToTheCpusBytes) {
  const std::vector<float> values = awkward_weights();
  std::array<Buffer, 4> memory;
  for (const DType dtype : {DType::kBf16, DType::kF16, DType::kF32}) {
    const FloatRows weights = convert(as_rows(values.data(), kRows, kCols), dtype, memory[0]);
    for (const Format& format : every_format()) {
      SCOPED_TRACE(describe(format) + " by rule " + std::to_string(static_cast<int>(format.rule)));
      const WeightRounding rounding{.format = format,
                                    .tensor_scale = format.tensor_scale ? amax(weights) / format.largest() : 1,
                                    .arithmetic = format.rule == ScaleRule::kCompressedTensors ? dtype : DType::kF32};
      QuantizedTensor wanted;
      QuantizedTensor found;
      const SquaredSums sums = encode(weights, rounding, wanted);
      EXPECT_NEAR(encode(to_device(weights, memory[1]), rounding, found).error, sums.error, 1e-4 * sums.error);
      ASSERT_TRUE(bytes_of(found) == bytes_of(wanted));
      ASSERT_TRUE(values_of(decode(found, 0.3F, dtype, memory[2])) ==
                  values_of(decode(wanted, 0.3F, dtype, memory[3])));
    }
  }
}

TEST_F(DeviceKernelsTest, RoundGgmlsTypesToTheCpusBytesAndSearchAsWell) {
  const std::vector<float> values = awkward_weights();
  const FloatRows weights = as_rows(values.data(), kRows * kCols / kSuperBlock, kSuperBlock);
  std::array<Buffer, 3> memory;
  for (const Scheme& type : ggml_types()) {
    if (type.weights.rule != ScaleRule::kGgml) continue;
    SCOPED_TRACE(type.name);
    WeightRounding rounding{type.weights};
    QuantizedTensor wanted;
    QuantizedTensor found;
    encode(weights, rounding, wanted);
    encode(to_device(weights, memory[0]), rounding, found);
    ASSERT_TRUE(bytes_of(found) == bytes_of(wanted));
    ASSERT_TRUE(values_of(decode(found, 1, DType::kF32, memory[1])) ==
                values_of(decode(wanted, 1, DType::kF32, memory[2])));
    rounding.candidates = {0, 8};
    for (const std::vector<float>& importance : {std::vector<float>(), normal_values(kSuperBlock, 3)}) {
      rounding.importance = importance;
      const double error = encode(weights, rounding, wanted).error;
      EXPECT_NEAR(encode(to_device(weights, memory[0]), rounding, found).error, error, 2e-3 * error);
    }
  }
}

TEST_F(DeviceKernelsTest, SearchScalesAsWellAsTheCpu) {
  const std::vector<float> values = normal_values(kRows * kCols, 6);
  const FloatRows weights = as_rows(values.data(), kRows, kCols);
  Buffer memory;
  QuantizedTensor codes;
  for (const Format& format : every_format()) {
    if (format.rule > ScaleRule::kCompressedTensors) break;
    const WeightRounding rounding{format, format.tensor_scale ? 0.04 : 1, all_candidates(format)};
    const double error = encode(weights, rounding, codes).error;
    EXPECT_NEAR(encode(to_device(weights, memory), rounding, codes).error, error, 1e-3 * error) << describe(format);
  }
}

TEST_F(DeviceKernelsTest, RoundActivationsAsTheCpuDoes) {
  const std::vector<float> values = awkward_weights();
  const ConstMatrix in{values.data(), kRows, kCols};
  std::array<Buffer, 3> memory;
  for (const Format& format : {kNvfp4, kMxfp4, kMxfp8, kFp8, kFp8Rows, Format{.element = kE4M3, .tensor_scale = false},
                               Format{.element = kE4M3, .block = 128, .power_of_two = true}, Format{.element = kInt8},
                               Format{.element = kInt8, .block = kWholeRow, .rule = ScaleRule::kCompressedTensors}}) {
    const RuntimeRounding rounding{format, format.tensor_scale ? 0.02F : 1};
    const Matrix wanted = memory[0].matrix(kRows, kCols);
    const Matrix found = memory[1].device_matrix(kRows, kCols);
    round_values(in, rounding, 2, wanted);
    round_values(to_device(in, memory[2]), rounding, 2, found);
    EXPECT_TRUE(values_of(as_rows(found.data, kRows, kCols)) == values_of(as_rows(wanted.data, kRows, kCols)))
        << describe(format);
  }
}

TEST_F(DeviceKernelsTest, PassOnWhatIsNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    std::vector<float> values = normal_values(64 * 64, 7);
    values[70] = bad;
    std::array<Buffer, 2> memory;
    const ConstMatrix in = to_device(ConstMatrix{values.data(), 64, 64}, memory[0]);
    EXPECT_FALSE(std::isfinite(amax(in)));
    QuantizedTensor codes;
    EXPECT_FALSE(std::isfinite(encode(as_rows(in.data, 64, 64), {kNvfp4}, codes).weight));
    const Matrix out = memory[1].device_matrix(64, 64);
    copy_into(in, out);
    EXPECT_FALSE(factor_cholesky(out));
  }
}

TEST_F(DeviceKernelsTest, UploadMoreThanThePinnedBuffersHold) {
  std::vector<float> values(5'000'003);
  std::iota(values.begin(), values.end(), 0.0F);
  Buffer memory;
  EXPECT_TRUE(values_of(to_device(as_rows(values.data(), 1, std::ssize(values)), memory)) == values);
}

TEST_F(DeviceKernelsTest, SumAGramMatrixOfSeveralStrips) {
  constexpr int64_t kWidth = 2100;
  const std::vector<float> values = normal_values(2 * kWidth, 8);
  std::array<Buffer, 3> memory;
  const Matrix sum = memory[0].device_matrix(kWidth, kWidth);
  set_to_zero(sum);
  add_upper_gram(to_device(as_rows(values.data(), 2, kWidth), memory[1]), sum, memory[2]);
  const ConstMatrix found = to_host(sum, memory[2]);
  for (int64_t row = 0; row < kWidth; row += 13) {
    for (int64_t col = row; col < kWidth; col += 3) {
      ASSERT_NEAR(found.row(row)[col], (values[row] * values[col]) + (values[kWidth + row] * values[kWidth + col]),
                  1e-5);
    }
  }
}

TEST(EmulatedGpuDeathTest, CannotBeTouchedByTheHost) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  TestGpu gpu;
  gpu.emulate("GPUS", 1);
  const DeviceChoice device("cuda");
  Buffer memory;
  const Matrix matrix = memory.device_matrix(2, 2);
  EXPECT_DEATH(*static_cast<volatile float*>(matrix.data) = 1, "");
  EXPECT_DEATH(set_to_zero(matrix.with_rows({0, 3})), "not allocated");
}

}  // namespace
}  // namespace tare
