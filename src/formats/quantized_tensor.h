// Quantized weights in memory: codes, scales and their format. Only layouts know how they are packed on disk.
#pragma once

#include <algorithm>
#include <vector>

#include "base/buffer.h"
#include "formats/format.h"

namespace tare {

// A matrix, or a band of its rows, with one row per output.
struct QuantizedTensor {
  Format format;
  int64_t rows = 0;
  int64_t cols = 0;
  double tensor_scale = 1;      // It is an F32 or the reciprocal of one; a double holds either reversibly.
  Buffer codes;                 // Codes are row-major. The earlier of two in a byte is the low nibble.
  Buffer scales;                // Each block has one, row-major, of the type format.scale.
  Buffer zeros;                 // Each block has an int8_t, if the format has zero points.
  Buffer minima;                // Each block has an F32, if the format has minima.
  Buffer units;                 // Each super-block has two F32: the units of its scales and of its minima.
  std::vector<int32_t> groups;  // It gives each column's block, or is empty if blocks are consecutive.

  int64_t block_count() const { return format.blocks_down(rows) * format.blocks_across(cols); }

  // Calls visit(buffer, rows, bytes) for each buffer, which has that many bytes for each run of that many rows.
  template <class Visit>
  void for_each_buffer(const Visit& visit) const {
    constexpr int64_t kFloat = sizeof(float);
    const int64_t across = format.blocks_across(cols);
    visit(&QuantizedTensor::codes, 1, format.code_bytes(cols));
    visit(&QuantizedTensor::scales, format.block_rows, across * dtype_bytes(format.scale));
    visit(&QuantizedTensor::zeros, format.block_rows, format.zero_point ? across : 0);
    visit(&QuantizedTensor::minima, 1, format.minimum ? across * kFloat : 0);
    visit(&QuantizedTensor::units, 1, format.scale_bits > 0 ? cols / kSuperBlock * 2 * kFloat : 0);
  }

  // The buffers are reused, and their contents become undefined.
  void reshape(const Format& new_format, int64_t new_rows, int64_t new_cols, const Device* device = nullptr) {
    format = new_format;
    rows = new_rows;
    cols = new_cols;
    tensor_scale = 1;
    for_each_buffer([&](Buffer QuantizedTensor::* part, int64_t height, int64_t bytes) {
      (this->*part)
          .resize(part == &QuantizedTensor::codes ? format.code_bytes(rows * cols) : divide_up(rows, height) * bytes,
                  device);
    });
    groups.clear();
  }

  // Overwrites the rows from `first` on with some of another's. Both runs start at a row of blocks.
  void copy_rows(const QuantizedTensor& from, Range some, int64_t first) {
    for_each_buffer([&](Buffer QuantizedTensor::* part, int64_t height, int64_t bytes) {
      if (bytes == 0) return;
      copy_bytes((from.*part).bytes().subspan(some.first / height * bytes, divide_up(some.count, height) * bytes),
                 (this->*part).bytes().subspan(first / height * bytes).data());
    });
    tensor_scale = from.tensor_scale;
    groups = from.groups;
  }

  // Becomes a copy of some rows of another.
  void assign(const QuantizedTensor& from, Range some, const Device* device = nullptr) {
    reshape(from.format, some.count, from.cols, device);
    copy_rows(from, some, 0);
  }
};

// The scales that a quantized linear has beside those of its weights.
struct LinearScales {
  double input = 1;       // This is the inputs' tensor scale, where their format has one.
  float weight_peak = 0;  // This is the largest weight magnitude in its fused group, where the scheme stores that.
  std::vector<float> pre_quant_scale;  // It multiplies each input channel before rounding, or is empty.
};

}  // namespace tare
