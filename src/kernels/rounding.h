// Between floats and the codes of a Format. Results are the same on every SIMD target and for any number of threads.
#pragma once

#include "base/buffer.h"
#include "base/matrix.h"
#include "formats/format.h"
#include "formats/quantized_tensor.h"

namespace tare {

struct WeightRounding {
  Format format;
  float tensor_scale = 1;
  // Each block takes, of the scale codes from `codes_below` under the plain one to `codes_above` over it, the one
  // with the least squared error. The plain one maps the block's largest magnitude to the element's.
  int codes_below = 0;
  int codes_above = 0;
};

struct SquaredSums {
  double error = 0;
  double weight = 0;

  SquaredSums& operator+=(const SquaredSums& other) {
    error += other.error;
    weight += other.weight;
    return *this;
  }
};

// The weights must be finite.
SquaredSums encode(FloatRows weights, const WeightRounding& rounding, QuantizedTensor& out);

// element x (block scale x multiplier). With a multiplier of 1 the values are exact in BF16.
FloatRows decode(const QuantizedTensor& tensor, float multiplier, DType dtype, Buffer& out);

// Codes whose scales are floats, one per tile. Tiles at the edges may be partial.
struct TiledCodes {
  Element element;
  const std::byte* codes;
  int64_t rows;
  int64_t cols;
  int64_t tile_rows;
  int64_t tile_cols;
};
void decode_tiles(const TiledCodes& tiled, ConstMatrix scales, DType dtype, std::byte* out);

// Rounds as an engine does at run time, and gives element x (block scale x multiplier). `out` may be `in`.
void round_values(ConstMatrix in, const StaticRounding& rounding, float multiplier, Matrix out);

}  // namespace tare
