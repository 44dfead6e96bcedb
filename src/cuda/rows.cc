// The kernels of kernels/rows.h.
#include "cuda/activations.h"

namespace tare::cuda {
namespace {

void normalize(ConstMatrix in, const Normalization& how, Matrix out) {
  const Temporary<float> gain(how.gain);
  const Temporary<float> bias(how.bias);
  const int64_t size = how.group;
  const bool centred = how.centred;
  const float epsilon = how.epsilon;
  const float offset = how.gain_offset;
  for_each_team(in.rows, divide_up(in.cols, size), size,
                [=, in = view(in), gain = gain.view(), bias = bias.view(), out = view(out)] __device__(
                    Team team, int64_t row, int64_t group) {
                  const int64_t first = group * size;
                  const auto value = [&](int64_t i) { return in(row, first + i); };
                  const float mean = centred ? sum_of(team, size, value) / static_cast<float>(size) : 0;
                  const float squares =
                      sum_of(team, size, [&](int64_t i) { return (value(i) - mean) * (value(i) - mean); });
                  const float inverse = 1 / sqrtf((squares / static_cast<float>(size)) + epsilon);
                  const int64_t first_gain = gain.empty() ? 0 : first % gain.cols;
                  const int64_t first_bias = bias.empty() ? 0 : first % bias.cols;
                  team.for_each(size, [&](int64_t i) {
                    float result = (value(i) - mean) * inverse;
                    if (!gain.empty()) result *= gain[first_gain + i] + offset;
                    if (!bias.empty()) result += bias[first_bias + i];
                    out(row, first + i) = result;
                  });
                });
}

void activate_gated(Activation activation, Matrix gate, ConstMatrix up) {
  for_each(gate.rows, gate.cols, [=, gate = view(gate), up = view(up)] __device__(int64_t row, int64_t col) {
    gate(row, col) = activated(activation, gate(row, col)) * (up.empty() ? 1 : up(row, col));
  });
}

__device__ float clipped(float x, float lowest, float highest) { return keep_nan(x, clamped(x, lowest, highest)); }

void activate_clipped_pairs(ConstMatrix pairs, float slope, float limit, Matrix out) {
  for_each(out.rows, out.cols, [=, pairs = view(pairs), out = view(out)] __device__(int64_t row, int64_t col) {
    const float gate = keep_nan(pairs(row, 2 * col), fminf(pairs(row, 2 * col), limit));
    out(row, col) = gate * sigmoid(gate * slope) * (clipped(pairs(row, (2 * col) + 1), -limit, limit) + 1);
  });
}

void soft_cap(Matrix values, float cap) {
  for_each(values.rows, values.cols, [=, values = view(values)] __device__(int64_t row, int64_t col) {
    values(row, col) = tanhf(values(row, col) / cap) * cap;
  });
}

void clip(Matrix values, float lowest, float highest) {
  for_each(values.rows, values.cols, [=, values = view(values)] __device__(int64_t row, int64_t col) {
    values(row, col) = clipped(values(row, col), lowest, highest);
  });
}

void apply_sigmoid_gates(ConstMatrix gates, Matrix values) {
  for_each(values.rows, values.cols, [gates = view(gates), values = view(values)] __device__(int64_t row, int64_t col) {
    values(row, col) *= sigmoid(gates(row, gates.cols == values.cols ? col : 0));
  });
}

void set_to_zero(Matrix values) {
  for_each(values.rows, values.cols,
           [values = view(values)] __device__(int64_t row, int64_t col) { values(row, col) = 0; });
}

void scale_rows(Matrix values, std::span<const float> factors) {
  const Temporary<float> held(factors);
  for_each(values.rows, values.cols, [values = view(values), held = held.view()] __device__(int64_t row, int64_t col) {
    values(row, col) *= held[held.cols > 1 ? row : 0];
  });
}

void scale_and_shift(Matrix values, float scale, std::span<const float> bias) {
  const Temporary<float> held(bias);
  for_each(values.rows, values.cols,
           [=, values = view(values), held = held.view()] __device__(int64_t row, int64_t col) {
             values(row, col) = fmaf(values(row, col), scale, held.empty() ? 0 : held[col]);
           });
}

void rotate_heads(Matrix heads, int64_t head_size, ConstMatrix cosines, ConstMatrix sines) {
  const int64_t pairs = cosines.cols;
  for_each(heads.rows, divide_up(heads.cols, head_size) * pairs,
           [=, heads = view(heads), cosines = view(cosines), sines = view(sines)] __device__(int64_t row, int64_t col) {
             const int64_t pair = col % pairs;
             float& x = heads(row, (col / pairs * head_size) + pair);
             float& y = heads(row, (col / pairs * head_size) + pair + pairs);
             const float rotated = fmaf(-y, sines(row, pair), x * cosines(row, pair));
             y = fmaf(x, sines(row, pair), y * cosines(row, pair));
             x = rotated;
           });
}

}  // namespace

void add_row_kernels(DeviceKernels& table) {
  table.normalize = normalize;
  table.activate_gated = activate_gated;
  table.activate_clipped_pairs = activate_clipped_pairs;
  table.soft_cap = soft_cap;
  table.clip = clip;
  table.apply_sigmoid_gates = apply_sigmoid_gates;
  table.set_to_zero = set_to_zero;
  table.scale_rows = scale_rows;
  table.scale_and_shift = scale_and_shift;
  table.rotate_heads = rotate_heads;
}

}  // namespace tare::cuda
