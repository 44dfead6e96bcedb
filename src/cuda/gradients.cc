// The kernels of kernels/gradients.h.
#include "cuda/activations.h"

namespace tare::cuda {
namespace {

void normalize_backward(ConstMatrix in, const Normalization& how, Matrix gradient) {
  const Temporary<float> gain(how.gain);
  const int64_t size = how.group;
  const bool centred = how.centred;
  const float epsilon = how.epsilon;
  const float offset = how.gain_offset;
  for_each_team(
      in.rows, in.cols / size, size,
      [=, in = view(in), gain = gain.view(), gradient = view(gradient)] __device__(Team team, int64_t row,
                                                                                   int64_t group) {
        const int64_t first = group * size;
        const auto count = static_cast<float>(size);
        const float mean = centred ? sum_of(team, size, [&](int64_t i) { return in(row, first + i); }) / count : 0;
        const auto value = [&](int64_t i) { return in(row, first + i) - mean; };
        const auto gained = [&](int64_t i) {
          return gradient(row, first + i) * (gain.empty() ? 1 : gain[(first % gain.cols) + i] + offset);
        };
        const float variance = (sum_of(team, size, [&](int64_t i) { return value(i) * value(i); }) / count) + epsilon;
        const SumPair<float> sums =
            sum_of(team, size, [&](int64_t i) { return SumPair<float>{gained(i) * value(i), gained(i)}; });
        const float along = sums.first / count / variance;
        const float shift = centred ? sums.second / count : 0;
        team.for_each(size, [&](int64_t i) {
          gradient(row, first + i) = (gained(i) - shift - (value(i) * along)) / sqrtf(variance);
        });
      });
}

void activate_backward(Activation activation, ConstMatrix gate, ConstMatrix up, Matrix gradient, Matrix up_gradient) {
  for_each(gate.rows, gate.cols,
           [=, gate = view(gate), up = view(up), gradient = view(gradient), up_gradient = view(up_gradient)] __device__(
               int64_t row, int64_t col) {
             if (!up.empty()) up_gradient(row, col) += gradient(row, col) * activated(activation, gate(row, col));
             gradient(row, col) *= activation_slope(activation, gate(row, col)) * (up.empty() ? 1 : up(row, col));
           });
}

void activate_clipped_pairs_backward(ConstMatrix pairs, float slope, float limit, ConstMatrix gradient,
                                     Matrix pairs_gradient) {
  for_each(gradient.rows, gradient.cols,
           [=, pairs = view(pairs), gradient = view(gradient), sums = view(pairs_gradient)] __device__(int64_t row,
                                                                                                       int64_t col) {
             const float gate = fminf(pairs(row, 2 * col), limit);
             const float up = pairs(row, (2 * col) + 1);
             const float own = gradient(row, col);
             if (pairs(row, 2 * col) <= limit)
               sums(row, 2 * col) += own * sigmoid_slope(gate, slope * gate, slope) * (clamped(up, -limit, limit) + 1);
             if (fabsf(up) <= limit) sums(row, (2 * col) + 1) += own * gate * sigmoid(slope * gate);
           });
}

void clip_backward(ConstMatrix in, float limit, Matrix gradient) {
  for_each(in.rows, in.cols, [=, in = view(in), gradient = view(gradient)] __device__(int64_t row, int64_t col) {
    if (fabsf(in(row, col)) > limit) gradient(row, col) = 0;
  });
}

void add_block_products(ConstMatrix first, ConstMatrix second, int64_t block_rows, int64_t block_cols, Matrix sums) {
  for_each_team(sums.rows, sums.cols, block_rows * block_cols,
                [=, first = view(first), second = view(second), sums = view(sums)] __device__(Team team, int64_t band,
                                                                                              int64_t block) {
                  const int64_t height = lesser(block_rows, first.rows - (band * block_rows));
                  const int64_t width = lesser(block_cols, first.cols - (block * block_cols));
                  const float sum = sum_of(team, height * width, [&](int64_t i) {
                    const int64_t row = (band * block_rows) + (i / width);
                    const int64_t col = (block * block_cols) + (i % width);
                    return first(row, col) * second(row, col);
                  });
                  team.for_each(1, [&](int64_t /*index*/) { sums(band, block) += sum; });
                });
}

void softmax_backward(const AttentionShape& shape, const ScoredKeys& place, Matrix scores, Matrix gradient) {
  std::vector<int64_t> first_keys(place.queries.count);
  for (int64_t i = 0; i < place.queries.count; ++i) first_keys[i] = shape.first_seen(place.queries.first + i);
  const Temporary<int64_t> firsts(first_keys);
  const Temporary<float> sinks(shape.sinks);
  const Temporary<float> slopes(shape.slopes);
  const float scale = shape.scale;
  const float cap = shape.cap;
  for_each_team(scores.rows, 1, scores.cols,
                [=, scores = view(scores), gradient = view(gradient), firsts = firsts.view(), sinks = sinks.view(),
                 slopes = slopes.view()] __device__(Team team, int64_t row, int64_t /*col*/) {
                  const int64_t head = place.first_head + (row / place.queries.count);
                  const int64_t first = firsts[row % place.queries.count] - place.first_key;
                  const int64_t last = place.queries.first + (row % place.queries.count) - place.first_key;
                  const auto share_of_cap = [&](int64_t col) {
                    return cap != 0 ? tanhf(scores(row, col) * scale / cap) : 0;
                  };
                  const auto score = [&](int64_t col) {
                    if (col < first || col > last) return -INFINITY;
                    return (cap != 0 ? share_of_cap(col) * cap : scores(row, col) * scale) -
                           (slopes.empty() ? 0 : slopes[head] * static_cast<float>(last - col));
                  };
                  const float sink = sinks.empty() ? -INFINITY : sinks[head];
                  const float top = largest_of(team, scores.cols, sink, score);
                  const SumPair<float> sums = sum_of(team, scores.cols, [&](int64_t col) {
                    const float weight = expf(score(col) - top);
                    return SumPair<float>{weight, weight * gradient(row, col)};
                  });
                  const float total = sums.first + expf(sink - top);
                  team.for_each(scores.cols, [&](int64_t col) {
                    const float weight = expf(score(col) - top) / total;
                    const float slope = scale * (1 - (share_of_cap(col) * share_of_cap(col)));
                    gradient(row, col) = weight * slope * (gradient(row, col) - (sums.second / total));
                    scores(row, col) = weight;
                  });
                });
}

void kl_backward(ConstMatrix source_logits, std::span<const float> source_partitions, std::span<const float> partitions,
                 float cap, Matrix logits) {
  const Temporary<float> sources(source_partitions);
  const Temporary<float> owns(partitions);
  for_each(logits.rows, logits.cols,
           [=, source = view(source_logits), sources = sources.view(), owns = owns.view(),
            logits = view(logits)] __device__(int64_t row, int64_t col) {
             const float share = cap != 0 ? logits(row, col) / cap : 0;
             logits(row, col) =
                 (expf(logits(row, col) - owns[row]) - expf(source(row, col) - sources[row])) * (1 - (share * share));
           });
}

}  // namespace

void add_gradient_kernels(DeviceKernels& table) {
  table.normalize_backward = normalize_backward;
  table.activate_backward = activate_backward;
  table.activate_clipped_pairs_backward = activate_clipped_pairs_backward;
  table.clip_backward = clip_backward;
  table.add_block_products = add_block_products;
  table.softmax_backward = softmax_backward;
  table.kl_backward = kl_backward;
}

}  // namespace tare::cuda
