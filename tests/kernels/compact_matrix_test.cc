#include "kernels/compact_matrix.h"

#include "formats/ggml.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "kernels/rounding.h"
#include "support/kernels.h"

namespace tare {
namespace {

constexpr int64_t kOutputs = 150;
constexpr int64_t kInputs = 160;

std::vector<float> wide(FloatRows rows) {
  std::vector<float> values(rows.size());
  widen_into(rows, {values.data(), rows.rows, rows.cols});
  return values;
}

void expect_products(const CompactMatrix& matrix, const std::vector<float>& weights) {
  for (const int64_t rows : {1, 2, 7, 130}) {
    for (const DType dtype : {DType::kF32, DType::kBf16}) {
      if (dtype == DType::kBf16 && !has_fast_bf16()) continue;
      const std::vector<float> values = normal_values(rows * kInputs, 2);
      Buffer narrow;
      const FloatRows in = convert(as_rows(values.data(), rows, kInputs), dtype, narrow);
      const std::vector<float> inputs = wide(in);
      std::vector<double> wanted(rows * kOutputs);
      for (int64_t at = 0; at < rows * kOutputs; ++at) {
        for (int64_t i = 0; i < kInputs; ++i)
          wanted[at] += double{inputs[(at / kOutputs * kInputs) + i]} * weights[(at % kOutputs * kInputs) + i];
      }
      const double rounding = dtype == DType::kBf16 && rows > 100 ? 0.06 : 1e-4;
      on_each_target([&] {
        Strided out(rows, kOutputs, 3);
        matrix.multiply(in, out.view());
        EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return wanted[(row * kOutputs) + col]; },
                                rounding * amax(as_rows(weights.data(), kOutputs, kInputs))));
      });
    }
  }
}

TEST(CompactMatrix, MultipliesTheValuesThatItsCodesStandFor) {
  const std::vector<float> values = normal_values(kOutputs * kInputs, 1);
  for (const Format& format :
       {kNvfp4, kMxfp4, kMxfp8, kFp8, kFp8Rows, kFp8Tiles,
        Format{.element = kInt4, .block = 32, .scale = DType::kF16, .zero_point = true, .rule = ScaleRule::kGptq},
        Format{.element = kInt4, .block = kWholeRow, .scale = DType::kBf16},
        Format{.element = kInt8, .block = kWholeRow}, find_ggml_scheme("Q4_1")->weights,
        find_ggml_scheme("Q5_0")->weights, find_ggml_scheme("Q5_1")->weights, find_ggml_scheme("IQ4_NL")->weights}) {
    SCOPED_TRACE(describe(format));
    QuantizedTensor codes;
    encode(as_rows(values.data(), kOutputs, kInputs), {format}, codes);
    Arena arena;
    Buffer decoded;
    const std::byte* start = arena.take(64).data();
    const CompactMatrix matrix(codes, arena);
    EXPECT_LE(arena.take(64).data() - start, CompactMatrix::memory(format, kOutputs, kInputs) + 256);
    expect_products(matrix, wide(decode(codes, 1, DType::kF32, decoded)));
  }
  EXPECT_EQ(CompactMatrix::memory(kNvfp4, 1024, 1024), 1024 * 1024 * 9 / 16);
}

TEST(CompactMatrix, MultipliesHalfFloats) {
  const std::vector<float> values = normal_values(kOutputs * kInputs, 1);
  for (const DType dtype : {DType::kBf16, DType::kF16}) {
    Buffer narrow;
    Arena arena;
    const FloatRows weights = convert(as_rows(values.data(), kOutputs, kInputs), dtype, narrow);
    expect_products(CompactMatrix(weights, arena), wide(weights));
  }
}

TEST(CompactMatrix, DecodesEveryE4M3Exactly) {
  QuantizedTensor codes;
  codes.reshape(kFp8, 64, 4);
  for (int code = 0; code < 256; ++code)
    codes.codes.bytes()[code] = static_cast<std::byte>(code % 128 == 127 ? 0 : code);
  Arena arena;
  Buffer decoded;
  const std::vector<float> weights = wide(decode(codes, 1, DType::kF32, decoded));
  const std::vector<float> identity{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
  on_each_target([&] {
    Strided out(4, 64, 1);
    CompactMatrix(codes, arena).multiply(as_rows(identity.data(), 4, 4), out.view());
    EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return weights[(col * 4) + row]; }, 0));
  });
}

}  // namespace
}  // namespace tare
