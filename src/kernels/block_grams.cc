#include "kernels/block_grams.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"

namespace tare {
namespace {

void copy_block(const QuantizedTensor& from, int64_t block, QuantizedTensor& to) {
  const auto copy = [&](const Buffer& source, int64_t bytes, Buffer& target) {
    std::ranges::copy(source.bytes().subspan(block * bytes, bytes), &target.bytes()[block * bytes]);
  };
  copy(from.codes, from.format.code_bytes(from.format.block), to.codes);
  copy(from.scales, dtype_bytes(from.format.scale), to.scales);
  if (from.format.zero_point) copy(from.zeros, 1, to.zeros);
  if (from.format.minimum) copy(from.minima, sizeof(float), to.minima);
}

}  // namespace

void add_block_grams(ConstMatrix inputs, Matrix grams) {
  if (const DeviceKernels* device = kernels_for(inputs.data)) {
    std::array<Buffer, 2> memory;
    const Matrix own = memory[0].device_matrix(grams.rows, grams.cols);
    const AnyRows block = any_rows(inputs.with_cols({0, grams.cols}));
    device->multiply({.first = {block, true, grams.cols},
                      .second = {block, false, grams.cols},
                      .out = {own.with_rows({0, grams.cols}), grams.cols * grams.cols},
                      .count = grams.rows / grams.cols});
    return add_into(to_host(own, memory[1]), grams);
  }
  parallel_for(inputs.cols, grams.cols, [&](int64_t first, int64_t /*end*/) {
    const ConstMatrix part = inputs.with_cols({first, grams.cols});
    add_transposed_product(part, part, grams.with_rows({first, grams.cols}));
  });
}

void divide_block_grams(std::span<const float> divisors, Matrix grams) {
  for (int64_t row = 0; row < grams.rows; ++row) {
    const int64_t first = row / grams.cols * grams.cols;
    for (int64_t i = 0; i < grams.cols; ++i) grams.row(row)[i] /= divisors[row] * divisors[first + i];
  }
}

void keep_better_blocks(ConstMatrix errors, ConstMatrix grams, double damping, const QuantizedTensor& tried,
                        std::span<double> least, QuantizedTensor& best) {
  const int64_t width = grams.cols;
  const int64_t blocks = errors.cols / width;
  parallel_for(blocks, 1, [&](int64_t block, int64_t /*end*/) {
    thread_local Buffer memory;
    const Matrix products = memory.matrix(errors.rows, width);
    const ConstMatrix part = errors.with_cols({block * width, width});
    const ConstMatrix gram = grams.with_rows({block * width, width});
    multiply(part, gram, products);
    double ridge = std::numeric_limits<float>::min();
    for (int64_t i = 0; i < width; ++i) ridge += gram.row(i)[i];
    ridge *= damping / static_cast<double>(width);
    for (int64_t row = 0; row < errors.rows; ++row) {
      const RowProducts sum = row_products(part.row(row), products.row(row), width);
      const double score = sum.mixed + (ridge * sum.first);
      const int64_t index = (row * blocks) + block;
      if (!(score < least[index])) continue;
      least[index] = score;
      copy_block(tried, index, best);
    }
  });
}

}  // namespace tare
