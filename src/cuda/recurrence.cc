// The kernels of kernels/state_space.h, kernels/delta_rule.h and kernels/pooling.h. A thread takes one channel through
// its tokens.
#include "cuda/floats.h"

namespace tare::cuda {
namespace {

__device__ float smooth_relu(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

// `taps` is on the host, and has no gaps.
void convolve_causally(ConstMatrix in, ConstMatrix taps, std::span<const float> bias, Matrix out) {
  const Temporary<float> weights(std::span(taps.data, taps.rows * taps.cols));
  const Temporary<float> shifts(bias);
  const int64_t count = taps.cols;
  for_each(in.rows, in.cols,
           [=, in = view(in), weights = weights.view(), shifts = shifts.view(), out = view(out)] __device__(
               int64_t row, int64_t col) {
             float sum = shifts.empty() ? 0 : shifts[col];
             for (int64_t back = lesser(row, count - 1); back >= 0; --back) {
               sum = fmaf(in(row - back, col), weights[((col + 1) * count) - 1 - back], sum);
             }
             out(row, col) = sum;
           });
}

Temporary<float> zeros(int64_t rows, int64_t cols) {
  Temporary<float> made(rows, cols);
  for_each(rows, cols, [made = made.view()] __device__(int64_t row, int64_t col) { made(row, col) = 0; });
  return made;
}

// A token's effect on one head: the share of the state that stays, and the weight of what is added.
struct Gate {
  float decay;
  float weight;
};

// A thread keeps this many values of a channel's state in its registers.
constexpr int kStatesPerThread = 16;

// `parts` gets each thread's share of the outputs, as [part of the state and token][channel].
void scan_parts(MatrixOf<Gate> gates, ConstMatrix b, ConstMatrix c, Matrix values, Matrix states, Matrix parts) {
  for_each(parts.rows / values.rows, values.cols,
           [gates = view(gates), b = view(b), c = view(c), values = view(values), states = view(states),
            parts = view(parts)] __device__(int64_t part, int64_t channel) {
             const int64_t head = channel / (values.cols / gates.cols);
             const int64_t first = part * kStatesPerThread;
             const int64_t count = states.rows - first;
             const int64_t shared = (head * (b.cols / states.rows) / gates.cols * states.rows) + first;
             float own[kStatesPerThread];
             for (int i = 0; i < kStatesPerThread; ++i) own[i] = i < count ? states(first + i, channel) : 0;
             for (int64_t token = 0; token < values.rows; ++token) {
               const Gate gate = gates(token, head);
               const float input = values(token, channel) * gate.weight;
               float sum = 0;
               for (int i = 0; i < kStatesPerThread; ++i) {
                 if (i >= count) continue;
                 own[i] = fmaf(own[i], gate.decay, input * b(token, shared + i));
                 sum = fmaf(own[i], c(token, shared + i), sum);
               }
               parts((part * values.rows) + token, channel) = sum;
             }
             for (int i = 0; i < kStatesPerThread; ++i) {
               if (i < count) states(first + i, channel) = own[i];
             }
           });
}

void scan(const StateSpace& system, ConstMatrix dt, ConstMatrix b, ConstMatrix c, Matrix values, Matrix states) {
  constexpr int64_t kTokensAtOnce = 256;
  const int64_t size = b.cols / system.groups;
  const Temporary<float> fresh = zeros(states.rows > 0 ? 0 : size, values.cols);
  const Temporary<float> a_log(system.a_log);
  const Temporary<float> bias(system.dt_bias);
  const Temporary<float> d(system.d);
  const Temporary<Gate> gates(dt.rows, dt.cols);
  const float least = system.dt_min;
  for_each(dt.rows, dt.cols,
           [=, dt = view(dt), a_log = a_log.view(), bias = bias.view(), gates = gates.view()] __device__(int64_t token,
                                                                                                         int64_t head) {
             const float delta = greater(smooth_relu(dt(token, head) + bias[head]), least);
             gates(token, head) = {expf(-delta * expf(a_log[head])), delta};
           });
  for (const Range tokens : cut(values.rows, kTokensAtOnce)) {
    const Temporary<float> parts(divide_up(size, kStatesPerThread) * tokens.count, values.cols);
    scan_parts(gates.matrix().with_rows(tokens), b.with_rows(tokens), c.with_rows(tokens), values.with_rows(tokens),
               states.rows > 0 ? states : fresh.matrix(), parts.matrix());
    for_each(tokens.count, values.cols,
             [parts = parts.view(), d = d.view(), out = view(values.with_rows(tokens))] __device__(int64_t token,
                                                                                                   int64_t channel) {
               float sum = out(token, channel) * d[channel / (out.cols / d.cols)];
               for (int64_t row = token; row < parts.rows; row += out.rows) sum += parts(row, channel);
               out(token, channel) = sum;
             });
  }
}

// Scales each head of each row to the given length.
Temporary<float> scaled_to_length(ConstMatrix in, int64_t size, float length) {
  Temporary<float> scaled(in.rows, in.cols);
  for_each_team(in.rows, in.cols / size, size,
                [=, in = view(in), out = scaled.view()] __device__(Team team, int64_t row, int64_t head) {
                  const auto value = [&](int64_t i) { return in(row, (head * size) + i); };
                  const float squares = sum_of(team, size, [&](int64_t i) { return value(i) * value(i); });
                  const float factor = length / sqrtf(squares + 1e-6F);
                  team.for_each(size, [&](int64_t i) { out(row, (head * size) + i) = value(i) * factor; });
                });
  return scaled;
}

// One value channel's column of a head's state, and the keys and queries that it meets.
struct StateColumn {
  View<float> keys;
  View<float> queries;
  View<float> decays;  // These have a column for each head, or for each key channel.
  View<float> states;
  int64_t size;
  bool by_channel;
  int64_t first_row;
  int64_t first_channel;
  int64_t col;

  // Returns the token's output.
  __device__ float advance(int64_t token, float beta, float value) const {
    constexpr int kAtOnce = 8;  // Loads that come before any store can wait for memory together.
    const int64_t first_decay = by_channel ? first_row : first_row / size;
    const auto kept = [&](int64_t i) {
      return states(first_row + i, col) * decays(token, first_decay + (by_channel ? i : 0));
    };
    float recalled = 0;
    for (int64_t i = 0; i < size; ++i) recalled = fmaf(keys(token, first_channel + i), kept(i), recalled);
    const float written = beta * (value - recalled);
    float output = 0;
    for (int64_t first = 0; first < size; first += kAtOnce) {
      float updated[kAtOnce] = {};
      for (int i = 0; i < kAtOnce && first + i < size; ++i) {
        const int64_t channel = first_channel + first + i;
        updated[i] = fmaf(keys(token, channel), written, kept(first + i));
        output = fmaf(queries(token, channel), updated[i], output);
      }
      for (int i = 0; i < kAtOnce && first + i < size; ++i) states(first_row + first + i, col) = updated[i];
    }
    return output;
  }
};

void apply_delta_rule(const DeltaRule& rule, const DeltaRows& rows, Matrix values, Matrix states) {
  const int64_t heads = rows.beta.cols;
  const int64_t group = heads / rule.key_heads;
  const int64_t key_size = rows.keys.cols / rule.key_heads;
  const int64_t value_size = values.cols / heads;
  const Temporary<float> fresh = zeros(states.rows > 0 ? 0 : heads * key_size, value_size);
  const Temporary<float> keys = scaled_to_length(rows.keys, key_size, 1);
  const Temporary<float> queries =
      scaled_to_length(rows.queries, key_size, 1 / std::sqrt(static_cast<float>(key_size)));
  const Temporary<float> a_log(rule.a_log);
  const Temporary<float> bias(rule.dt_bias);
  const Temporary<float> decays(rows.dt.rows, rows.dt.cols);
  for_each(rows.dt.rows, rows.dt.cols,
           [=, dt = view(rows.dt), a_log = a_log.view(), bias = bias.view(), out = decays.view()] __device__(
               int64_t token, int64_t col) {
             out(token, col) = expf(-expf(a_log[col / (dt.cols / heads)]) * smooth_relu(dt(token, col) + bias[col]));
           });
  const StateColumn any{keys.view(),   queries.view(),
                        decays.view(), view(states.rows > 0 ? states : fresh.matrix()),
                        key_size,      rows.decays_by_channel()};
  for_each(heads, value_size, [=, beta = view(rows.beta), values = view(values)] __device__(int64_t head, int64_t col) {
    StateColumn own = any;
    own.first_row = head * key_size;
    own.first_channel = head / group * key_size;
    own.col = col;
    for (int64_t token = 0; token < values.rows; ++token) {
      float& value = values(token, (head * value_size) + col);
      value = own.advance(token, sigmoid(beta(token, head)), value);
    }
  });
}

void pool_runs(ConstMatrix values, ConstMatrix scores, ConstMatrix own_shifts, Matrix out) {
  const Temporary<float> shifts(std::span(own_shifts.data, own_shifts.rows * own_shifts.cols));
  const int64_t run = own_shifts.rows;
  const bool overlaps = values.cols > out.cols;
  for_each(out.rows, out.cols,
           [=, values = view(values), scores = view(scores), shifts = shifts.view(), out = view(out)] __device__(
               int64_t row, int64_t col) {
             const int64_t start = values.rows - ((out.rows - row) * run);
             const int64_t first = overlaps && start > 0 ? start - run : start;
             const auto column = [&](int64_t token) { return overlaps && token >= start ? out.cols + col : col; };
             const auto score = [&](int64_t token) {
               return scores(token, column(token)) + shifts[(token % run * scores.cols) + column(token)];
             };
             float top = -INFINITY;
             for (int64_t token = first; token < start + run; ++token) top = fmaxf(top, score(token));
             float total = 0;
             float sum = 0;
             for (int64_t token = first; token < start + run; ++token) {
               const float weight = expf(score(token) - top);
               total += weight;
               sum = fmaf(weight, values(token, column(token)), sum);
             }
             out(row, col) = sum / total;
           });
}

}  // namespace

void add_recurrent_kernels(DeviceKernels& table) {
  table.convolve_causally = convolve_causally;
  table.scan = scan;
  table.apply_delta_rule = apply_delta_rule;
  table.pool_runs = pool_runs;
}

}  // namespace tare::cuda
