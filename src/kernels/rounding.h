// Converts between floats and the codes of a Format. Rounding without a search gives the same result on every SIMD
// target and on a GPU, and all results are the same for any number of threads. Results lie beside their inputs.
#pragma once

#include "base/matrix.h"
#include "formats/quantized_tensor.h"

namespace tare {

struct WeightRounding {
  Format format;
  double tensor_scale = 1;
  // Each block takes, of these scales, the one whose errors have the least sum of squares or, for INT4 and MXFP4, of
  // fourth powers. Candidate 0 is the plain one of the format's rule.
  Range candidates{0, 1};
  // compressed-tensors rounds each intermediate result to the model's type.
  DType arithmetic = DType::kF32;
  // If it is not empty, the search for ggml's types multiplies each column's errors by this.
  std::vector<float> importance;

  bool operator==(const WeightRounding&) const = default;
};

// Returns the candidate scales that a full search tries for a block.
Range all_candidates(const Format& format);

struct SquaredSums {
  double error = 0;
  double weight = 0;

  SquaredSums& operator+=(const SquaredSums& other) {
    error += other.error;
    weight += other.weight;
    return *this;
  }
};

// Rounds to nearest. If a weight is not finite, neither is the returned sum of squares, and the codes mean nothing.
SquaredSums encode(FloatRows weights, const WeightRounding& rounding, QuantizedTensor& out);

// Gives (element - zero point) x (block scale x multiplier). With a multiplier of 1, the values of a microscaled format
// and of one without blocks are exact in BF16.
FloatRows decode(const QuantizedTensor& tensor, float multiplier, DType dtype, Buffer& out);

// Rounds as an engine does at run time, and gives element x (block scale x multiplier). A tensor scale that is made on
// the fly counts as a block scale. `out` may be `in`.
void round_values(ConstMatrix in, const RuntimeRounding& rounding, float multiplier, Matrix out);

// Converts stored scales of any type to F32.
void widen_scales(DType dtype, std::span<const std::byte> scales, std::vector<float>& values);

}  // namespace tare
