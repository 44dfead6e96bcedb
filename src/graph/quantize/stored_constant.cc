#include "graph/quantize/stored_constant.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "methods/ranges.h"

namespace tare {
namespace {

// Rounds a run of the values into `stored`, from `first` on.
void store_run(std::span<const float> values, const AffineGrid& grid, int64_t first, const StoredConstant& stored) {
  float* points = &stored.values.values()[first];
  round_affine(values, grid, points);
  const auto write = [&]<class Code>(std::span<Code> codes) {
    const float per_unit = 1 / grid.scale;
    // The offset makes the cast, which truncates, round.
    const float offset = static_cast<float>(grid.zero - grid.lowest) + 0.5F;
    std::transform(points, points + values.size(), &codes[first], [=, lowest = grid.lowest](float point) {
      return static_cast<Code>(static_cast<int32_t>((point * per_unit) + offset) + lowest);
    });
  };
  if (element_bits(stored.codes.type) == 8) return write(stored.codes.values<uint8_t>());
  write(stored.codes.values<uint16_t>());
}

using ColumnPairs = std::vector<std::pair<int64_t, int64_t>>;

// Returns the columns whose products ONNX Runtime adds in 16 bits. It takes a convolution's weights tap by tap, with
// the channels of a tap side by side. Its depthwise kernel widens each product first.
ColumnPairs column_pairs(const WeightedNode& linear, RowFormat format) {
  const int64_t channels = linear.weights.rank() > 2 ? linear.weights.shape[1] : linear.columns();
  const bool is_depthwise = channels == 1 && linear.groups == linear.outputs && linear.groups > 1;
  ColumnPairs pairs;
  if (!format.limits_pairs || is_depthwise || !linear.has_rows()) return pairs;
  const auto column = [&](int64_t i) { return (i % channels * (linear.columns() / channels)) + (i / channels); };
  for (int64_t i = 0; i + 1 < linear.columns(); i += 2) pairs.emplace_back(column(i), column(i + 1));
  return pairs;
}

// The scales leave room for the source's pairs, so this changes only those that the solver has moved outwards.
void limit_pairs(const ColumnPairs& pairs, int8_t* codes, float* values, float scale) {
  for (const auto& [first, second] : pairs) {
    const int sum = codes[first] + codes[second];
    const int excess = sum - std::clamp(sum, -128, 128);
    if (excess == 0) continue;
    for (const auto& [column, share] : {std::pair(first, excess / 2), {second, excess - (excess / 2)}}) {
      codes[column] = static_cast<int8_t>(codes[column] - share);
      values[column] = static_cast<float>(codes[column]) * scale;
    }
  }
}

}  // namespace

SharedConstant kept_with(const OnnxModel& model, const SharedConstant& stored) {
  const auto copy = std::make_shared<StoredConstant>(*stored);
  for (Tensor* part : {&copy->codes, &copy->values, &copy->zeros}) *part = model.kept(*part);
  return copy;
}

SharedConstant store_whole(const Tensor& values, const TensorGrid& on) {
  const auto stored =
      std::make_shared<StoredConstant>(Tensor::allocate(on.type, values.shape), std::vector{on.grid.scale}, 0,
                                       on.grid.zero, Tensor::allocate(ElementType::kF32, values.shape));
  parallel_for(values.size(), 64 * kKiB, [&](int64_t begin, int64_t end) {
    store_run(values.values().subspan(begin, end - begin), on.grid, begin, *stored);
  });
  return stored;
}

std::vector<float> row_scales(const WeightedNode& linear, const Tensor& matrix, RowFormat format, bool searches) {
  const ConstMatrix rows = as_matrix(matrix);
  const int bits = element_bits(format.type);
  std::vector<float> scales(rows.rows);
  searches &= bits == 8;
  if (searches) {
    QuantizedTensor codes;
    encode(as_rows(rows.data, rows.rows, rows.cols), {.format = kInt8Rows, .candidates = all_candidates(kInt8Rows)},
           codes);
    widen_scales(DType::kF32, codes.scales.bytes(), scales);
  }
  const ColumnPairs pairs = column_pairs(linear, format);
  parallel_rows(rows, [&](int64_t row) {
    const std::span<const float> own = matrix.values().subspan(row * rows.cols, rows.cols);
    if (!searches) scales[row] = grid_for(extent_of(own), bits, true).scale;
    float peak = 0;
    for (const auto& [first, second] : pairs) peak = std::max(peak, std::abs(own[first] + own[second]));
    scales[row] = std::max(scales[row], peak / 127);  // Rounding the two may add 1.
  });
  return scales;
}

SharedConstant store_rows(const WeightedNode& linear, const Tensor& matrix, RowFormat format,
                          std::vector<float> scales) {
  const int32_t half = 1 << (element_bits(format.type) - 1);
  const int32_t zero = is_signed(format.type) ? 0 : half;
  const auto stored =
      std::make_shared<StoredConstant>(Tensor::allocate(format.type, matrix.shape), std::move(scales), linear.axis,
                                       zero, Tensor::allocate(ElementType::kF32, matrix.shape), format.limits_pairs);
  const int64_t width = linear.columns();
  const ColumnPairs pairs = column_pairs(linear, format);
  parallel_rows(as_matrix(matrix), [&](int64_t row) {
    const int64_t first = row * width;
    const float scale = stored->scales[row];
    store_run(matrix.values().subspan(first, width), {scale, zero, zero - half, zero + half - 1}, first, *stored);
    limit_pairs(pairs, &stored->codes.values<int8_t>()[first], &stored->values.values()[first], scale);
  });
  stored->codes = linear.from_matrix(stored->codes);
  stored->values = linear.from_matrix(stored->values);
  return stored;
}

bool can_saturate(const WeightedNode& codes) {
  const Tensor matrix = codes.matrix();
  const ColumnPairs pairs = column_pairs(codes, {.limits_pairs = true});
  for (int64_t row = 0; row < codes.outputs; ++row) {
    const float* own = as_matrix(matrix).row(row);
    if (std::ranges::any_of(pairs,
                            [&](const auto& pair) { return std::abs(own[pair.first] + own[pair.second]) > 128; }))
      return true;
  }
  return false;
}

Tensor decoded_matrix(const QuantizedTensor& codes) {
  const Tensor matrix = Tensor::allocate(ElementType::kF32, {codes.rows, codes.cols});
  Buffer decoded;
  widen_into(decode(codes, 1, DType::kF32, decoded), as_matrix(matrix));
  return matrix;
}

// MatMulNBits takes unsigned codes and zero points, the earlier of two in a byte's low nibble. Each row's zero points
// start at a byte.
SharedConstant store_blocks(const WeightedNode& linear, const QuantizedTensor& codes) {
  const Format& format = codes.format;
  const int bits = format.element.bits;
  const int64_t across = format.blocks_across(codes.cols);
  StoredConstant stored{
      .codes = Tensor::allocate(ElementType::kU8, {codes.rows, across, format.code_bytes(format.block)}),
      .values = linear.from_matrix(decoded_matrix(codes)),
      .blocks = format};
  const auto signs = static_cast<std::byte>(bits == 4 ? 0x88 : 0x80);
  std::ranges::transform(codes.codes.bytes(), stored.codes.data.get(), [=](std::byte own) { return own ^ signs; });
  widen_scales(format.scale, codes.scales.bytes(), stored.scales);
  if (format.zero_point) {
    const int64_t row_bytes = divide_up(across * bits, 8);
    stored.zeros = Tensor::filled(ElementType::kU8, {codes.rows * row_bytes}, 0);
    for (int64_t i = 0; i < codes.rows * across; ++i) {
      const int zero = static_cast<int8_t>(codes.zeros.bytes()[i]) + (1 << (bits - 1));
      const int64_t bit = i % across * bits;
      stored.zeros.values<uint8_t>()[(i / across * row_bytes) + (bit / 8)] |= zero << (bit % 8);
    }
  }
  return std::make_shared<StoredConstant>(std::move(stored));
}

}  // namespace tare
