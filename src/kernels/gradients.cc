#include "kernels/gradients.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gradients.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

// The floor keeps probabilities, and their products with gradients, from becoming slow subnormals.
HWY_INLINE Vec probability(Vec exponent) { return hn::Exp(kFloats, hn::Max(exponent, splat(-40))); }

HWY_INLINE Vec one_less_square(Vec x) { return hn::NegMulAdd(x, x, splat(1)); }

struct Tangent {
  Vec value;
  Vec slope;
};

// This is for x sigmoid(exponent), where the exponent has the slope `rise`.
HWY_INLINE Tangent sigmoid_tangent(Vec x, Vec exponent, Vec rise) {
  const Vec share = times_sigmoid(splat(1), exponent);
  const Vec value = hn::Mul(x, share);
  return {value, hn::MulAdd(hn::Mul(value, hn::Sub(splat(1), share)), rise, share)};
}

HWY_INLINE Tangent tangent_of(Activation activation, Vec x) {
  const Vec positive = hn::ZeroIfNegative(x);
  switch (activation) {
    case Activation::kSilu:
      return sigmoid_tangent(x, x, splat(1));
    case Activation::kGelu: {
      const Vec share = normal_cdf(x);
      const Vec density = hn::Mul(probability(hn::Mul(hn::Mul(x, x), splat(-0.5F))),
                                  splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
      return {hn::Mul(x, share), hn::MulAdd(x, density, share)};
    }
    case Activation::kGeluTanh:
      return sigmoid_tangent(x, gelu_exponent(x), hn::MulAdd(hn::Mul(x, x), splat(3 * kGeluCubic), splat(kGeluLinear)));
    case Activation::kRelu:
      return {positive, hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1))};
    case Activation::kIdentity:
      return {x, splat(1)};
    case Activation::kReluSquared:
      break;
  }
  return {hn::Mul(positive, x), hn::Add(positive, positive)};
}

}  // namespace

void normalize_row_backward(const float* row, int64_t count, const Normalization& how, float* row_gradient) {
  const auto size = static_cast<float>(how.group);
  for (int64_t first = 0; first < count; first += how.group) {
    const float* in = row + first;
    float* gradient = row_gradient + first;
    const float* gain = how.gain.empty() ? nullptr : &how.gain[first % how.gain.size()];
    const Vec mean =
        splat(how.centred ? sum_of(how.group, [&](auto slot) HWY_ATTR { return slot.load(in); }) / size : 0);
    const auto centred = [&](auto slot) HWY_ATTR { return hn::Sub(slot.load(in), mean); };
    const auto gained = [&](auto slot) HWY_ATTR {
      const Vec own = slot.load(gradient);
      return gain != nullptr ? hn::Mul(own, hn::Add(slot.load(gain), splat(how.gain_offset))) : own;
    };
    const float variance =
        (sum_of(how.group, [&](auto slot) HWY_ATTR { return hn::Mul(centred(slot), centred(slot)); }) / size) +
        how.epsilon;
    // The norm undoes any change along its input, and LayerNorm any change of the mean.
    const Vec along = splat(
        sum_of(how.group, [&](auto slot) HWY_ATTR { return hn::Mul(gained(slot), centred(slot)); }) / size / variance);
    const Vec shift = splat(how.centred ? sum_of(how.group, gained) / size : 0);
    const Vec inverse = splat(1 / std::sqrt(variance));
    for_each_slot(how.group, [&](auto slot) HWY_ATTR {
      slot.store(hn::Mul(hn::NegMulAdd(centred(slot), along, hn::Sub(gained(slot), shift)), inverse), gradient);
    });
  }
}

void activate_row_backward(Activation activation, const float* gate, const float* up, int64_t count, float* gradient,
                           float* up_gradient) {
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Tangent tangent = tangent_of(activation, slot.load(gate));
    Vec own = slot.load(gradient);
    if (up != nullptr) {
      slot.store(hn::MulAdd(own, tangent.value, slot.load(up_gradient)), up_gradient);
      own = hn::Mul(own, slot.load(up));
    }
    slot.store(hn::Mul(own, tangent.slope), gradient);
  });
}

void add_band_products(ConstMatrix first, ConstMatrix second, int64_t block_cols, float* sums) {
  for (int64_t row = 0; row < first.rows; ++row) {
    const auto product = [&](auto slot, int64_t col) HWY_ATTR {
      return hn::Mul(slot.load(first.row(row) + col), slot.load(second.row(row) + col));
    };
    if (block_cols == 1) {
      for_each_slot(first.cols,
                    [&](auto slot) HWY_ATTR { slot.store(hn::Add(product(slot, 0), slot.load(sums)), sums); });
      continue;
    }
    for (int64_t col = 0, block = 0; col < first.cols; col += block_cols, ++block) {
      sums[block] +=
          sum_of(std::min(block_cols, first.cols - col), [&](auto slot) HWY_ATTR { return product(slot, col); });
    }
  }
}

// The row holds only the keys that its query sees, and the query's own comes last.
void softmax_row_backward(const AttentionShape& shape, int64_t head, int64_t count, float* scores, float* gradient) {
  thread_local std::vector<float> slopes;
  slopes.resize(count);
  const Vec alibi = splat(shape.slopes.empty() ? 0 : shape.slopes[head]);
  const float sink = shape.sinks.empty() ? std::numeric_limits<float>::lowest() : shape.sinks[head];
  Vec tops = splat(sink);
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    Vec score = hn::Mul(slot.load(scores), splat(shape.scale));
    Vec slope = splat(shape.scale);
    if (shape.cap != 0) {
      const Vec share = hn::Tanh(kFloats, hn::Div(score, splat(shape.cap)));
      score = hn::Mul(share, splat(shape.cap));
      slope = hn::Mul(slope, one_less_square(share));
    }
    score = hn::MulAdd(hn::Iota(kFloats, slot.index + 1 - count), alibi, score);
    tops = hn::IfThenElse(hn::FirstN(kFloats, count - slot.index), hn::Max(tops, score), tops);
    slot.store(score, scores);
    slot.store(slope, slopes.data());
  });
  const float top = hn::ReduceMax(kFloats, tops);
  const float total = std::exp(sink - top) + sum_of(count, [&](auto slot) HWY_ATTR {
                        const Vec weight = probability(hn::Sub(slot.load(scores), splat(top)));
                        slot.store(weight, scores);
                        return weight;
                      });
  const Vec mean =
      splat(sum_of(count, [&](auto slot) HWY_ATTR { return hn::Mul(slot.load(scores), slot.load(gradient)); }) / total);
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Vec weight = hn::Mul(slot.load(scores), splat(1 / total));
    slot.store(weight, scores);
    slot.store(hn::Mul(hn::Mul(weight, slot.load(slopes.data())), hn::Sub(slot.load(gradient), mean)), gradient);
  });
}

void kl_row_backward(const float* source, float source_partition, float partition, float cap, int64_t count,
                     float* logits) {
  const Vec per_cap = splat(cap != 0 ? 1 / cap : 0);
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Vec logit = slot.load(logits);
    const Vec excess = hn::Sub(probability(hn::Sub(logit, splat(partition))),
                               probability(hn::Sub(slot.load(source), splat(source_partition))));
    slot.store(hn::Mul(excess, one_less_square(hn::Mul(logit, per_cap))), logits);
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(normalize_row_backward);
HWY_EXPORT(activate_row_backward);
HWY_EXPORT(add_band_products);
HWY_EXPORT(softmax_row_backward);
HWY_EXPORT(kl_row_backward);

void normalize_backward(ConstMatrix in, const Normalization& how, Matrix gradient) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->normalize_backward(in, how, gradient);
  parallel_rows(in, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(normalize_row_backward)(in.row(row), in.cols, how, gradient.row(row));
  });
}

void activate_backward(Activation activation, ConstMatrix gate, ConstMatrix up, Matrix gradient, Matrix up_gradient) {
  if (const DeviceKernels* device = kernels_for(gate.data))
    return device->activate_backward(activation, gate, up, gradient, up_gradient);
  parallel_rows(gate, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_row_backward)(activation, gate.row(row), up.row(row), gate.cols, gradient.row(row),
                                                up_gradient.row(row));
  });
}

void activate_clipped_pairs_backward(ConstMatrix pairs, float slope, float limit, ConstMatrix gradient,
                                     Matrix pairs_gradient) {
  if (const DeviceKernels* device = kernels_for(pairs.data))
    return device->activate_clipped_pairs_backward(pairs, slope, limit, gradient, pairs_gradient);
  parallel_rows(gradient, [&](int64_t row) {
    for (int64_t col = 0; col < gradient.cols; ++col) {
      const float* pair = pairs.row(row) + (2 * col);
      float* sums = pairs_gradient.row(row) + (2 * col);
      const float gate = std::min(pair[0], limit);
      const float share = 1 / (1 + std::exp(-slope * gate));
      const float own = gradient.row(row)[col] * share;
      if (pair[0] <= limit)
        sums[0] += own * (1 + (slope * gate * (1 - share))) * (std::clamp(pair[1], -limit, limit) + 1);
      if (std::abs(pair[1]) <= limit) sums[1] += own * gate;
    }
  });
}

void clip_backward(ConstMatrix in, float limit, Matrix gradient) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->clip_backward(in, limit, gradient);
  parallel_rows(in, [&](int64_t row) {
    std::transform(in.row(row), in.row(row) + in.cols, gradient.row(row), gradient.row(row),
                   [&](float value, float own) { return std::abs(value) <= limit ? own : 0; });
  });
}

void add_block_products(ConstMatrix first, ConstMatrix second, int64_t block_rows, int64_t block_cols, Matrix sums) {
  if (const DeviceKernels* device = kernels_for(sums.data))
    return device->add_block_products(first, second, block_rows, block_cols, sums);
  parallel_rows(ConstMatrix{nullptr, sums.rows, block_rows * first.cols}, [&](int64_t band) {
    const Range rows{band * block_rows, std::min(block_rows, first.rows - (band * block_rows))};
    HWY_DYNAMIC_DISPATCH(add_band_products)(first.with_rows(rows), second.with_rows(rows), block_cols, sums.row(band));
  });
}

void softmax_backward(const AttentionShape& shape, const ScoredKeys& place, Matrix scores, Matrix gradient) {
  if (const DeviceKernels* device = kernels_for(scores.data))
    return device->softmax_backward(shape, place, scores, gradient);
  parallel_rows(scores, [&](int64_t row) {
    const int64_t position = place.queries.first + (row % place.queries.count);
    const int64_t first = shape.first_seen(position) - place.first_key;
    const int64_t end = position + 1 - place.first_key;
    for (float* values : {scores.row(row), gradient.row(row)}) {
      std::fill(values, values + first, 0.0F);
      std::fill(values + end, values + scores.cols, 0.0F);
    }
    HWY_DYNAMIC_DISPATCH(softmax_row_backward)(shape, place.first_head + (row / place.queries.count), end - first,
                                               scores.row(row) + first, gradient.row(row) + first);
  });
}

void kl_backward(ConstMatrix source_logits, std::span<const float> source_partitions, std::span<const float> partitions,
                 float cap, Matrix logits) {
  if (const DeviceKernels* device = kernels_for(logits.data))
    return device->kl_backward(source_logits, source_partitions, partitions, cap, logits);
  parallel_rows(logits, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(kl_row_backward)(source_logits.row(row), source_partitions[row], partitions[row], cap,
                                          logits.cols, logits.row(row));
  });
}

}  // namespace tare
#endif
