#include "kernels/state_space.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/state_space.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/aligned_allocator.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

// `taps` has a row for each row of `in`, and the bias may be null.
void convolve_row(ConstMatrix in, ConstMatrix taps, const float* bias, float* out) {
  for_each_slot(in.cols, [&](auto slot) HWY_ATTR {
    Vec sum = bias != nullptr ? slot.load(bias) : splat(0);
    for (int64_t row = 0; row < in.rows; ++row) sum = hn::MulAdd(slot.load(in.row(row)), slot.load(taps.row(row)), sum);
    slot.store(sum, out);
  });
}

// A vector of channels goes through the whole sequence before the next, which keeps its states in the nearest cache.
void scan_head(const float* dt, const float* decays, float d, ConstMatrix b, ConstMatrix c, Matrix values,
               Matrix carried) {
  const int64_t size = b.cols;
  const auto memory = hwy::MakeUniqueAlignedArray<float>(size * lanes());
  float* states = memory.get();
  for_each_slot(values.cols, [&](auto slot) HWY_ATTR {
    std::fill_n(states, size * lanes(), 0.0F);
    for (int64_t i = 0; i < carried.rows; ++i) hn::Store(slot.load(carried.row(i)), kFloats, states + (i * lanes()));
    for (int64_t token = 0; token < values.rows; ++token) {
      const Vec value = slot.load(values.row(token));
      const Vec input = hn::Mul(value, splat(dt[token]));
      const Vec decay = splat(decays[token]);
      const float* b_row = b.row(token);
      const float* c_row = c.row(token);
      const auto advance = [&](int64_t i, Vec sum) HWY_ATTR {
        float* place = states + (i * lanes());
        const Vec state = hn::MulAdd(hn::Load(kFloats, place), decay, hn::Mul(input, splat(b_row[i])));
        hn::Store(state, kFloats, place);
        return hn::MulAdd(state, splat(c_row[i]), sum);
      };
      // There are two sums, so that neither waits for its last addition.
      Vec even = hn::Mul(value, splat(d));
      Vec odd = splat(0);
      for (int64_t i = 0; i + 1 < size; i += 2) {
        even = advance(i, even);
        odd = advance(i + 1, odd);
      }
      if (size % 2 != 0) even = advance(size - 1, even);
      slot.store(hn::Add(even, odd), values.row(token));
    }
    for (int64_t i = 0; i < carried.rows; ++i) slot.store(hn::Load(kFloats, states + (i * lanes())), carried.row(i));
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

HWY_EXPORT(convolve_row);
HWY_EXPORT(scan_head);

void convolve_causally(ConstMatrix in, ConstMatrix taps, std::span<const float> bias, Matrix out) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->convolve_causally(in, taps, bias, out);
  std::vector<float> memory(taps.rows * taps.cols);
  const Matrix by_tap{memory.data(), taps.cols, taps.rows};
  for (int64_t col = 0; col < taps.rows; ++col) {
    for (int64_t tap = 0; tap < taps.cols; ++tap) by_tap.row(tap)[col] = taps.row(col)[tap];
  }
  parallel_rows(in, [&](int64_t row) {
    const int64_t seen = std::min(row + 1, by_tap.rows);
    HWY_DYNAMIC_DISPATCH(convolve_row)(in.with_rows({row + 1 - seen, seen}),
                                       by_tap.with_rows({by_tap.rows - seen, seen}),
                                       bias.empty() ? nullptr : bias.data(), out.row(row));
  });
}

void scan(const StateSpace& system, ConstMatrix dt, ConstMatrix b, ConstMatrix c, Matrix values, Matrix states) {
  if (const DeviceKernels* device = kernels_for(values.data)) return device->scan(system, dt, b, c, values, states);
  const int64_t heads = dt.cols;
  const int64_t head_size = values.cols / heads;
  const int64_t state_size = b.cols / system.groups;
  parallel_for(heads, 1, [&](int64_t head, int64_t /*end*/) {
    const float rate = std::exp(system.a_log[head]);
    std::vector<float> head_dt(dt.rows);
    std::vector<float> decays(dt.rows);
    for (int64_t token = 0; token < dt.rows; ++token) {
      head_dt[token] = std::max(softplus(dt.row(token)[head] + system.dt_bias[head]), system.dt_min);
      decays[token] = std::exp(-head_dt[token] * rate);
    }
    const Range group{head * system.groups / heads * state_size, state_size};
    const Range channels{head * head_size, head_size};
    HWY_DYNAMIC_DISPATCH(scan_head)(head_dt.data(), decays.data(), system.d[head], b.with_cols(group),
                                    c.with_cols(group), values.with_cols(channels),
                                    states.rows > 0 ? states.with_cols(channels) : states);
  });
}

}  // namespace tare
#endif
