#pragma once

#include <cstdint>

#include "base/buffer.h"
#include "formats/format.h"

namespace tare {

// A matrix, or a band of its rows, with one row per output.
struct QuantizedTensor {
  Format format;
  int64_t rows = 0;
  int64_t cols = 0;
  float tensor_scale = 1;
  Buffer codes;   // Row-major. Of two 4-bit codes in a byte, the earlier is the low one.
  Buffer scales;  // [rows, cols / block], as codes of format.scale.

  // Reuses the buffers.
  void reshape(const Format& new_format, int64_t new_rows, int64_t new_cols) {
    format = new_format;
    rows = new_rows;
    cols = new_cols;
    codes.resize(format.code_bytes(rows * cols));
    scales.resize(format.scale_bytes(rows * cols));
  }
};

}  // namespace tare
