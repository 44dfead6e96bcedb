#include "kernels/matmul.h"

#include <thread>

#include "base/threads.h"
#include "kernels/convert.h"
#include "support/kernels.h"

namespace tare {
namespace {

// Random values that the type holds exactly.
struct Operand {
  Operand(DType dtype, int64_t rows, int64_t cols, unsigned seed)
      : values(rows, cols, seed), stored(convert(values.view(), dtype, buffer)) {
    widen_into(stored, values.view());
  }

  Strided values;
  Buffer buffer;
  FloatRows stored;
};

void expect_product(const PackedMatrix& packed, const Operand& weights, int64_t rows) {
  const Operand in(weights.stored.dtype, rows, weights.stored.cols, 2);
  Strided out(rows, packed.outputs(), 3);
  packed.multiply(in.stored, out.view());
  const auto wanted = [&](int64_t row, int64_t col) {
    double sum = 0;
    for (int64_t i = 0; i < in.stored.cols; ++i) sum += in.values(row, i) * weights.values(col, i);
    return sum;
  };
  EXPECT_TRUE(out.matches(wanted, 1e-4)) << dtype_name(in.stored.dtype);
}

std::vector<DType> usable_types() {
  return has_fast_bf16() ? std::vector{DType::kF32, DType::kBf16} : std::vector{DType::kF32};
}

TEST(PackedMatrix, MultipliesAnyShapeIntoStridedRows) {
  for (const DType dtype : usable_types()) {
    for (const auto& [outputs, inputs] : {std::pair(1, 1), {1, 40}, {40, 1}, {7, 13}, {64, 64}, {131, 257}}) {
      const Operand weights(dtype, outputs, inputs, 1);
      Arena arena;
      const PackedMatrix packed(weights.stored, weights.stored.dtype, arena);
      for (const int64_t rows : {1, 2, 33, 515}) expect_product(packed, weights, rows);
    }
  }
}

TEST(PackedMatrix, ServesAnotherThreadWithAnotherThreadCount) {
  for (const DType dtype : usable_types()) {
    for (const int64_t outputs : {48, 96, 200, 768}) {
      const ThreadLimit many(64);
      const Operand weights(dtype, outputs, 96, 1);
      Arena arena;
      const PackedMatrix packed(weights.stored, weights.stored.dtype, arena);
      std::jthread([&] {
        const ThreadLimit one(1);
        expect_product(packed, weights, 5);
      }).join();
    }
  }
}

TEST(PackedMatrix, OutlastsItsCacheOfProducts) {
  const Operand weights(DType::kF32, 3, 4, 1);
  Arena arena;
  const PackedMatrix packed(weights.stored, weights.stored.dtype, arena);
  for (int64_t rows = 1; rows < 270; ++rows) expect_product(packed, weights, rows);
}

}  // namespace
}  // namespace tare
