#include "kernels/rows.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec clipped(Vec x, float lowest, float highest) {
  return keep_nan(x, hn::Clamp(x, splat(lowest), splat(highest)));
}

template <class Function>
HWY_INLINE void apply(const Function& function, float* values, const float* up, int64_t count) {
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Vec activated = function(slot.load(values));
    slot.store(up != nullptr ? hn::Mul(activated, slot.load(up)) : activated, values);
  });
}

template <class Term>
HWY_INLINE float mean_of(int64_t count, const Term& term) {
  return sum_of(count, term) / static_cast<float>(count);
}

}  // namespace

void normalize_row(const float* row, int64_t count, const Normalization& how, float* out_row) {
  for (int64_t first = 0; first < count; first += how.group) {
    const float* in = row + first;
    const float* gain = how.gain.empty() ? nullptr : &how.gain[first % how.gain.size()];
    const float* bias = how.bias.empty() ? nullptr : &how.bias[first % how.bias.size()];
    const Vec mean = splat(how.centred ? mean_of(how.group, [&](auto slot) HWY_ATTR { return slot.load(in); }) : 0);
    const float variance = mean_of(how.group, [&](auto slot) HWY_ATTR {
      const Vec centred = hn::Sub(slot.load(in), mean);
      return hn::Mul(centred, centred);
    });
    const Vec inverse = splat(1 / std::sqrt(variance + how.epsilon));
    for_each_slot(how.group, [&](auto slot) HWY_ATTR {
      Vec value = hn::Mul(hn::Sub(slot.load(in), mean), inverse);
      if (gain != nullptr) value = hn::Mul(value, hn::Add(slot.load(gain), splat(how.gain_offset)));
      if (bias != nullptr) value = hn::Add(value, slot.load(bias));
      slot.store(value, out_row + first);
    });
  }
}

void activate_row(Activation activation, float* values, const float* up, int64_t count) {
  switch (activation) {
    case Activation::kSilu:
      apply([](Vec x) HWY_ATTR { return times_sigmoid(x, x); }, values, up, count);
      break;
    case Activation::kGelu:
      apply([](Vec x) HWY_ATTR { return hn::Mul(x, normal_cdf(x)); }, values, up, count);
      break;
    case Activation::kGeluTanh:
      apply([](Vec x) HWY_ATTR { return times_sigmoid(x, gelu_exponent(x)); }, values, up, count);
      break;
    case Activation::kRelu:
      apply([](Vec x) HWY_ATTR { return keep_nan(x, hn::ZeroIfNegative(x)); }, values, up, count);
      break;
    case Activation::kReluSquared:
      apply([](Vec x) HWY_ATTR { return hn::Mul(hn::ZeroIfNegative(x), x); }, values, up, count);
      break;
    case Activation::kIdentity:
      apply([](Vec x) HWY_ATTR { return x; }, values, up, count);
      break;
  }
}

void gate_row(const float* gates, float* values, int64_t count) {
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Vec gate = slot.load(gates);
    slot.store(keep_nan(gate, times_sigmoid(slot.load(values), gate)), values);
  });
}

void separate_row(float* row, int64_t cols, int64_t head_size, int64_t count) {
  thread_local std::vector<float> pairs;
  for (float* head = row; head < row + cols; head += head_size) {
    pairs.assign(head, head + count);
    for (int64_t i = 0; i < count / 2; ++i) {
      head[i] = pairs[2 * i];
      head[(count / 2) + i] = pairs[(2 * i) + 1];
    }
  }
}

void activate_pairs_row(const float* pairs, int64_t count, float slope, float limit, float* out) {
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const float* first = pairs + (2 * slot.index);
    const int64_t left = 2 * (count - slot.index);
    const Vec low = hn::LoadN(kFloats, first, left);
    const Vec high = left > lanes() ? hn::LoadN(kFloats, first + lanes(), left - lanes()) : splat(0);
    const Vec even = hn::ConcatEven(kFloats, high, low);
    const Vec gate = keep_nan(even, hn::Min(even, splat(limit)));
    const Vec up = clipped(hn::ConcatOdd(kFloats, high, low), -limit, limit);
    slot.store(hn::Mul(times_sigmoid(gate, hn::Mul(gate, splat(slope))), hn::Add(up, splat(1))), out);
  });
}

void soft_cap_row(float* values, int64_t count, float cap) {
  apply([&](Vec x) HWY_ATTR { return keep_nan(x, hn::Mul(hn::Tanh(kFloats, hn::Div(x, splat(cap))), splat(cap))); },
        values, nullptr, count);
}

void clip_row(float* values, int64_t count, float lowest, float highest) {
  apply([&](Vec x) HWY_ATTR { return clipped(x, lowest, highest); }, values, nullptr, count);
}

// out = in x scale + addend, where the addend may be null.
void multiply_add_row(const float* in, float scale, const float* addend, int64_t count, float* out) {
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    slot.store(hn::MulAdd(slot.load(in), splat(scale), addend != nullptr ? slot.load(addend) : splat(0)), out);
  });
}

// Unlike multiply_add_row, this keeps the sign of a zero, which an FP8 weight's code shows.
void scale_row(float* values, float factor, int64_t count) {
  for_each_slot(count, [&](auto slot) HWY_ATTR { slot.store(hn::Mul(slot.load(values), splat(factor)), values); });
}

void rotate_row(float* row, int64_t count, int64_t head_size, const float* cosines, const float* sines, int64_t pairs) {
  for (float* head = row; head < row + count; head += head_size) {
    for_each_slot(pairs, [&](auto slot) HWY_ATTR {
      const Vec x = slot.load(head);
      const Vec y = slot.load(head + pairs);
      const Vec cosine = slot.load(cosines);
      const Vec sine = slot.load(sines);
      slot.store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head);
      slot.store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + pairs);
    });
  }
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(normalize_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(gate_row);
HWY_EXPORT(multiply_add_row);
HWY_EXPORT(scale_row);
HWY_EXPORT(rotate_row);
HWY_EXPORT(separate_row);
HWY_EXPORT(activate_pairs_row);
HWY_EXPORT(soft_cap_row);
HWY_EXPORT(clip_row);

void normalize(ConstMatrix in, const Normalization& how, Matrix out) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->normalize(in, how, out);
  parallel_rows(in, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(normalize_row)(in.row(row), in.cols, how, out.row(row)); });
}

void activate(Activation activation, Matrix values) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->activate_gated(activation, values, {});
  parallel_rows(values, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_row)(activation, values.row(row), nullptr, values.cols);
  });
}

void activate_gated(Activation activation, Matrix gate, ConstMatrix up) {
  if (const DeviceKernels* device = kernels_for(gate.data)) return device->activate_gated(activation, gate, up);
  parallel_rows(gate, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_row)(activation, gate.row(row), up.row(row), gate.cols);
  });
}

void activate_clipped_pairs(ConstMatrix pairs, float slope, float limit, Matrix out) {
  if (const DeviceKernels* device = kernels_for(out.data))
    return device->activate_clipped_pairs(pairs, slope, limit, out);
  parallel_rows(pairs, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(activate_pairs_row)(pairs.row(row), out.cols, slope, limit, out.row(row));
  });
}

void soft_cap(Matrix values, float cap) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->soft_cap(values, cap);
  parallel_rows(values, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(soft_cap_row)(values.row(row), values.cols, cap); });
}

void clip(Matrix values, float lowest, float highest) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->clip(values, lowest, highest);
  parallel_rows(values,
                [&](int64_t row) { HWY_DYNAMIC_DISPATCH(clip_row)(values.row(row), values.cols, lowest, highest); });
}

void separate_pairs(Matrix heads, int64_t head_size, int64_t count) {
  if (const DeviceKernels* device = kernels_for(heads.data)) return device->separate_pairs(heads, head_size, count);
  parallel_rows(heads,
                [&](int64_t row) { HWY_DYNAMIC_DISPATCH(separate_row)(heads.row(row), heads.cols, head_size, count); });
}

void apply_sigmoid_gates(ConstMatrix gates, Matrix values) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->apply_sigmoid_gates(gates, values);
  parallel_rows(values, [&](int64_t row) {
    if (gates.cols == values.cols) return HWY_DYNAMIC_DISPATCH(gate_row)(gates.row(row), values.row(row), values.cols);
    scale_and_shift(values.with_rows({row, 1}), 1 / (1 + std::exp(-*gates.row(row))), {});
  });
}

void set_to_zero(Matrix values) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->set_to_zero(values);
  parallel_rows(values, [&](int64_t row) { std::fill_n(values.row(row), values.cols, 0.0F); });
}

void add_into(ConstMatrix in, Matrix sum) {
  if (const DeviceKernels* device = kernels_for(sum.data)) return device->add_scaled(in, 1, sum);
  parallel_rows(in, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(multiply_add_row)(in.row(row), 1, sum.row(row), in.cols, sum.row(row));
  });
}

void scatter_add_rows(ConstMatrix in, std::span<const int64_t> rows, Matrix sum) {
  if (const DeviceKernels* device = kernels_for(sum.data)) return device->scatter_add_rows(in, rows, sum);
  parallel_rows(in, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(multiply_add_row)(in.row(row), 1, sum.row(rows[row]), in.cols, sum.row(rows[row]));
  });
}

void scale_rows(Matrix values, std::span<const float> factors) {
  if (factors.empty()) return;
  if (const DeviceKernels* device = kernels_for(values.data)) return device->scale_rows(values, factors);
  parallel_rows(values, [&](int64_t row) {
    const float factor = factors[factors.size() > 1 ? row : 0];
    HWY_DYNAMIC_DISPATCH(scale_row)(values.row(row), factor, values.cols);
  });
}

void scale_and_shift(Matrix values, float scale, std::span<const float> bias) {
  if (scale == 1 && bias.empty()) return;
  if (const DeviceKernels* device = kernels_for(values.data)) return device->scale_and_shift(values, scale, bias);
  const float* addend = bias.empty() ? nullptr : bias.data();
  parallel_rows(values, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(multiply_add_row)(values.row(row), scale, addend, values.cols, values.row(row));
  });
}

void rotate_heads(Matrix heads, int64_t head_size, ConstMatrix cosines, ConstMatrix sines) {
  if (const DeviceKernels* device = kernels_for(heads.data))
    return device->rotate_heads(heads, head_size, cosines, sines);
  parallel_rows(heads, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(rotate_row)(heads.row(row), heads.cols, head_size, cosines.row(row), sines.row(row),
                                     cosines.cols);
  });
}

}  // namespace tare
#endif
