// Norms, activations and the other kernels that treat each token's row on its own. An output may be the same matrix as
// an input.
#pragma once

#include <cstdint>
#include <span>

#include "base/matrix.h"

namespace tare {

struct Normalization {
  bool centred = false;  // LayerNorm subtracts the mean; RMSNorm does not.
  float epsilon = 0;
  int64_t group = 0;            // This many columns are normalised together.
  std::span<const float> gain;  // It is empty or has one per column. A shorter one repeats in each group.
  std::span<const float> bias;
  float gain_offset = 0;  // This is added to each gain.
};
void normalize(ConstMatrix in, const Normalization& how, Matrix out);

enum class Activation : uint8_t { kSilu, kGelu, kGeluTanh, kRelu, kReluSquared, kIdentity };
void activate(Activation activation, Matrix values);
// gate = activation(gate) x up
void activate_gated(Activation activation, Matrix gate, ConstMatrix up);
// out = gate x sigmoid(slope x gate) x (up + 1), where gate and up alternate in `pairs` and are clipped to the limit,
// the gate only from above.
void activate_clipped_pairs(ConstMatrix pairs, float slope, float limit, Matrix out);

// values = cap x tanh(values / cap)
void soft_cap(Matrix values, float cap);
void clip(Matrix values, float lowest, float highest);
// Puts the even columns first and the odd ones after them, in the first `count` of each head.
void separate_pairs(Matrix heads, int64_t head_size, int64_t count);

// values = values x sigmoid(gates), with a gate for each value or a single gate for each row.
void apply_sigmoid_gates(ConstMatrix gates, Matrix values);

void set_to_zero(Matrix values);
void add_into(ConstMatrix in, Matrix sum);
// Adds row i of `in` to row rows[i] of `sum`. No row may be named twice.
void scatter_add_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix sum);
// Multiplies each row by its factor. A single factor serves every row, and an empty span changes nothing.
void scale_rows(Matrix values, std::span<const float> factors);
// values = values x scale + bias, where the bias may be empty.
void scale_and_shift(Matrix values, float scale, std::span<const float> bias);

// Applies RoPE: rotates the channel pairs (i, i + n) of each head by the row's angles, for i < n = cosines.cols.
void rotate_heads(Matrix heads, int64_t head_size, ConstMatrix cosines, ConstMatrix sines);

}  // namespace tare
