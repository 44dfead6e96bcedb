#pragma once

#include <vector>

#include "base/buffer.h"
#include "formats/format.h"

namespace tare {

// A matrix, or a band of its rows, with one row per output.
struct QuantizedTensor {
  Format format;
  int64_t rows = 0;
  int64_t cols = 0;
  double tensor_scale = 1;      // An F32 or the reciprocal of one, which a double gives back exactly.
  Buffer codes;                 // Row-major. Of two 4-bit codes in a byte, the earlier is the low one.
  Buffer scales;                // One per block, row-major, of the type format.scale.
  Buffer zeros;                 // An int8_t per block, if the format has zero points.
  std::vector<int32_t> groups;  // Each column's block; empty where blocks are consecutive.

  int64_t block_count() const { return format.blocks_down(rows) * format.blocks_across(cols); }

  // Reuses the buffers.
  void reshape(const Format& new_format, int64_t new_rows, int64_t new_cols) {
    format = new_format;
    rows = new_rows;
    cols = new_cols;
    tensor_scale = 1;
    codes.resize(format.code_bytes(rows * cols));
    scales.resize(block_count() * dtype_bytes(format.scale));
    zeros.resize(format.zero_point ? block_count() : 0);
    groups.clear();
  }
};

// What a quantized linear has beside its codes and their scales.
struct LinearScales {
  double input = 1;           // The inputs' tensor scale, where their format has one.
  float weight_peak = 0;      // The largest magnitude in its fused group, where the scheme stores that.
  std::vector<float> before;  // Multiplies each input channel before it is rounded; empty for none.
};

}  // namespace tare
