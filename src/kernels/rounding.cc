#include "kernels/rounding.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"
#include "kernels/ggml_blocks.h"
#include "kernels/ggml_scales.h"
#include "kernels/rounding_paths.h"

namespace tare {
namespace {

constexpr int64_t kValuesPerTask = 64 * kKiB;

float e4m3_value(int code) {
  const int magnitude = code & 0x7F;
  if (magnitude == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const int steps = magnitude < 8 ? 2 * magnitude : 8 + (magnitude % 8);
  return std::ldexp(static_cast<float>(code == magnitude ? steps : -steps), (magnitude / 8) - 10);
}

float e8m0_value(int code) {
  return code == 0xFF ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, code - 127);
}

std::array<float, 256> tabulate(float (*value)(int)) {
  std::array<float, 256> table{};
  for (int code = 0; code < 256; ++code) table[code] = value(code);
  return table;
}

}  // namespace

Range all_candidates(const Format& format) {
  if (format.block == 0) return {0, 1};
  if (format.rule == ScaleRule::kGgml) return {0, GgmlScales::candidate_count(format)};
  if (!format.is_microscaled()) return {0, tiles::candidate_count(format)};
  return {0, format.scale == DType::kF8E4M3 ? micro_blocks::kE4M3Candidates : micro_blocks::kE8M0Candidates};
}

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, QuantizedTensor& out) {
  const Format& format = rounding.format;
  const bool micro = has_micro_blocks(format, weights.cols);
  expect(micro || is_plain_float(format.scale));
  const Device* device = device_of(weights.data);
  out.reshape(format, weights.rows, weights.cols, device);
  out.tensor_scale = rounding.tensor_scale;
  if (device != nullptr) return device->kernels->encode(weights, rounding, out);

  const bool by_values = micro || format.rule == ScaleRule::kGgml;
  const auto path = micro ? micro_blocks::encode : (by_values ? ggml_blocks::encode : tiles::encode);
  const int64_t count = by_values ? weights.size() : (format.block == 0 ? weights.rows : out.block_count());
  const int64_t grain = divide_up(kValuesPerTask, by_values ? 1 : format.block_rows * format.block_cols(weights.cols));
  std::vector<SquaredSums> parts(divide_up(count, grain));
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    parts[begin / grain] = path(weights, rounding, {begin, end - begin}, out);
  });
  SquaredSums sums;
  for (const SquaredSums& part : parts) sums += part;
  return sums;
}

FloatRows decode(const QuantizedTensor& tensor, float multiplier, DType dtype, Buffer& out) {
  const Format& format = tensor.format;
  const int64_t size = tensor.rows * tensor.cols;
  const Device* device = device_of(tensor.codes.bytes().data());
  std::byte* bytes = out.resize(size * dtype_bytes(dtype), device).data();
  if (device != nullptr) {
    device->kernels->decode(tensor, multiplier, {dtype, bytes, tensor.rows, tensor.cols});
  } else if (has_micro_blocks(format, tensor.cols) && tensor.groups.empty()) {
    parallel_for(size, kValuesPerTask, [&](int64_t begin, int64_t end) {
      micro_blocks::decode(tensor, multiplier, {begin, end - begin}, dtype, bytes);
    });
  } else {
    std::vector<float> scales{1};
    if (format.block != 0) widen_scales(format.scale, tensor.scales.bytes(), scales);
    parallel_rows(tensor, [&](int64_t row) {
      tiles::decode_row(tensor, row, &scales[row / format.block_rows * format.blocks_across(tensor.cols)], multiplier,
                        dtype, bytes + (row * tensor.cols * dtype_bytes(dtype)));
    });
  }
  return {dtype, bytes, tensor.rows, tensor.cols};
}

void round_values(ConstMatrix in, const RuntimeRounding& rounding, float multiplier, Matrix out) {
  if (const int64_t heads = std::ssize(rounding.head_scales); heads > 0) {
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t first = head * in.cols / heads;
      const Range cols{first, ((head + 1) * in.cols / heads) - first};
      const float own = rounding.head_scales[head];
      round_values(in.with_cols(cols), {rounding.format, rounding.scale * own}, multiplier * own, out.with_cols(cols));
    }
    return;
  }
  RuntimeRounding resolved = rounding;
  if (rounding.format.block == 0 && !rounding.format.tensor_scale) {
    const float peak = amax(in);
    resolved.scale = peak > 0 ? peak / rounding.format.element.largest : 1;
    multiplier *= resolved.scale;
  }
  if (const DeviceKernels* device = kernels_for(in.data)) return device->round_values(in, resolved, multiplier, out);
  const bool micro = rounding.format.is_microscaled() || has_micro_blocks(rounding.format, in.cols);
  // The kernel works in chunks, and would pad each row to a whole one.
  if (micro && in.stride == in.cols && out.stride == out.cols && in.cols % std::max(rounding.format.block, 1) == 0) {
    return parallel_for(in.rows * in.cols, 16 * kKiB, [&](int64_t begin, int64_t end) {
      micro_blocks::round_row(in.data + begin, end - begin, resolved, multiplier, out.data + begin);
    });
  }
  parallel_rows(in, [&](int64_t row) {
    (micro ? micro_blocks::round_row : tiles::round_row)(in.row(row), in.cols, resolved, multiplier, out.row(row));
  });
}

void widen_scales(DType dtype, std::span<const std::byte> scales, std::vector<float>& values) {
  const int64_t count = std::ssize(scales) / dtype_bytes(dtype);
  values.resize(count);
  if (is_plain_float(dtype)) {
    widen_into({dtype, scales.data(), 1, count}, {values.data(), 1, count});
    return;
  }
  static const std::array kE4M3Values = tabulate(e4m3_value);
  static const std::array kE8M0Values = tabulate(e8m0_value);
  const auto& table = dtype == DType::kF8E4M3 ? kE4M3Values : kE8M0Values;
  for (int64_t i = 0; i < count; ++i) values[i] = table[std::to_integer<size_t>(scales[i])];
}

}  // namespace tare
