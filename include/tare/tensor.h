// Rounds one matrix of weights, with no model and no files. Failures are thrown as tare::Error.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tare/error.h"  // IWYU pragma: export

namespace tare {

// As in QuantizeOptions. Only the methods that need no data apply.
struct TensorOptions {
  std::string algo;
  std::string method;
  int64_t group_size = 0;
  int threads = 0;
};

// value = the code's element x its block's scale x tensor_scale. All matrices are row-major.
struct TensorResult {
  std::string element;         // "E4M3", "E2M1", "INT8", "INT4", "INT3" or "INT2".
  std::vector<uint8_t> codes;  // One per weight, in the low bits. Integers are in two's complement.
  std::vector<float> values;   // What the codes stand for.
  int64_t block_rows = 0;
  int64_t block_cols = 0;
  std::vector<float> scales;  // One per block; those at the edges may be partial.
  float tensor_scale = 1;
};

// `weights` has one row of `cols` values per output.
TensorResult quantize_tensor(std::span<const float> weights, int64_t cols, const TensorOptions& options);

}  // namespace tare
