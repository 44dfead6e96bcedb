#include "kernels/compact_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

constexpr int64_t kPanel = CompactMatrix::kPanelOutputs;
constexpr int64_t kWordBits = 32;

DType scale_type_of(const Format& format) { return dtype_bits(format.scale) == 8 ? format.scale : DType::kF32; }

// Transposes rows of `cols` items, each of which serves `repeats` outputs, into panels of [col][output].
template <class Item>
Item* transpose_into_panels(const void* rows, int64_t outputs, int64_t cols, int64_t repeats, Arena& arena) {
  constexpr int64_t kSize = sizeof(Item);
  auto* panels = reinterpret_cast<Item*>(arena.take(round_up(outputs, kPanel) * cols * kSize).data());
  parallel_for(outputs, kPanel, [&](int64_t first, int64_t end) {
    Item* panel = panels + (first * cols);
    if (end - first < kPanel) std::fill_n(panel, cols * kPanel, Item{});
    constexpr int64_t kColsAtOnce = 64;
    for (const Range part : cut(cols, kColsAtOnce)) {
      for (int64_t output = first; output < end; ++output) {
        const std::byte* row = static_cast<const std::byte*>(rows) + (output / repeats * cols * kSize);
        for (int64_t col = part.first; col < part.end(); ++col) {
          std::memcpy(&panel[(col * kPanel) + output - first], row + (col * kSize), kSize);
        }
      }
    }
  });
  return panels;
}

void extend_signs(std::span<uint8_t> codes, int bits) {
  const int sign = 1 << (bits - 1);
  for (uint8_t& code : codes) code = static_cast<uint8_t>((code ^ sign) - sign);
}

}  // namespace

bool CompactMatrix::takes(const Format& format, int64_t inputs) {
  const Element& element = format.element;
  if (!element.in_nibbles() && !element.integer && element != kE4M3) return false;  // Only these bytes have a decoder.
  const int64_t per_word = kWordBits / element.storage_bits;
  return !format.shuffled && inputs % per_word == 0 && format.block_cols(inputs) % per_word == 0;
}

int64_t CompactMatrix::memory(const Format& format, int64_t outputs, int64_t inputs) {
  const int64_t per_block = dtype_bytes(scale_type_of(format)) + (format.zero_point ? 1 : 0) + (format.minimum ? 4 : 0);
  return round_up(outputs, kPanel) * (format.code_bytes(inputs) + (format.blocks_across(inputs) * per_block));
}

CompactMatrix::CompactMatrix(const QuantizedTensor& weights, Arena& arena) {
  const Format& format = weights.format;
  expect(takes(format, weights.cols) && weights.groups.empty());
  const Code byte = format.element.integer ? Code::kInt8 : Code::kE4M3;
  const int64_t steps = weights.cols * format.element.storage_bits / kWordBits;
  panels_ = {.code = format.element.in_nibbles() ? Code::kNibble : byte,
             .element = format.element,
             .outputs = weights.rows,
             .inputs = weights.cols,
             .block = format.block_cols(weights.cols),
             .words = transpose_into_panels<int32_t>(weights.codes.bytes().data(), weights.rows, steps, 1, arena),
             .scale_type = scale_type_of(format)};
  if (panels_.code == Code::kInt8 && format.element.bits < 8) {
    extend_signs(
        {reinterpret_cast<uint8_t*>(panels_.words), static_cast<size_t>(round_up(weights.rows, kPanel) * weights.cols)},
        format.element.bits);
  }
  const int64_t blocks = format.blocks_across(weights.cols);
  if (blocks == 0) return;
  const auto to_panels = [&]<class Item>(const Item* per_block) {
    return transpose_into_panels<Item>(per_block, weights.rows, blocks, format.block_rows, arena);
  };
  if (panels_.scale_type == DType::kF32) {
    std::vector<float> scales;
    widen_scales(format.scale, weights.scales.bytes(), scales);
    panels_.scales = reinterpret_cast<std::byte*>(to_panels(scales.data()));
    if (format.minimum) {
      const auto* minima = reinterpret_cast<const float*>(weights.minima.bytes().data());
      for (size_t i = 0; i < scales.size(); ++i) scales[i] = minima[i] - (format.implied_zero() * scales[i]);
      panels_.minima = to_panels(scales.data());
    }
  } else {
    panels_.scales = to_panels(weights.scales.bytes().data());
  }
  if (format.zero_point) panels_.zeros = reinterpret_cast<int8_t*>(to_panels(weights.zeros.bytes().data()));
}

CompactMatrix::CompactMatrix(FloatRows weights, Arena& arena)
    : panels_{.code = weights.dtype == DType::kBf16 ? Code::kBf16 : Code::kF16,
              .outputs = weights.rows,
              .inputs = weights.cols,
              .block = weights.cols,
              .words = transpose_into_panels<int32_t>(weights.data, weights.rows, weights.cols / 2, 1, arena)} {
  expect(takes(weights.dtype, weights.cols));
}

}  // namespace tare
