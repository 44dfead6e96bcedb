#include "kernels/affine.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/affine.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

void round_to_grid(std::span<const float> in, const AffineGrid& grid, float* out) {
  const Vec scale = splat(grid.scale);
  const Vec low = splat(static_cast<float>(grid.lowest - grid.zero));
  const Vec high = splat(static_cast<float>(grid.highest - grid.zero));
  for_each_slot(std::ssize(in), [&](auto slot) HWY_ATTR {
    const Vec steps = hn::Div(slot.load(in.data()), scale);
    slot.store(hn::Mul(hn::Round(hn::IfThenElse(hn::Gt(steps, low), hn::Min(steps, high), low)), scale), out);
  });
}

ValueRange find_extent(std::span<const float> values) {
  Vec low = splat(0);
  Vec high = low;
  auto nans = hn::MaskFalse(kFloats);
  for_each_slot(std::ssize(values), [&](auto slot) HWY_ATTR {
    const Vec own = slot.load(values.data());
    low = hn::Min(own, low);
    high = hn::Max(own, high);
    nans = hn::Or(nans, hn::IsNaN(own));
  });
  return {hn::ReduceMin(kFloats, low), hn::ReduceMax(kFloats, high), !hn::AllFalse(kFloats, nans)};
}

void add_to_bins(std::span<const float> values, float low, float high, std::span<int64_t> counts) {
  constexpr int64_t kAtOnce = 1024;
  const auto bins = static_cast<int32_t>(counts.size() - 1);
  const Vec per_unit = splat(static_cast<float>(bins) / (high - low));
  std::array<int32_t, kAtOnce + kMaxLanes> places;
  for (int64_t first = 0; first < std::ssize(values); first += kAtOnce) {
    const int64_t count = std::min(kAtOnce, std::ssize(values) - first);
    int64_t kept = 0;
    for_each_slot(count, [&](auto slot) HWY_ATTR {
      const Vec own = slot.load(&values[first]);
      const IntVec bin = hn::ConvertTo(kInts, hn::Mul(hn::Sub(own, splat(low)), per_unit));
      kept += hn::CompressStore(hn::Clamp(bin, hn::Zero(kInts), hn::Set(kInts, bins - 1)),
                                hn::RebindMask(kInts, hn::Ne(own, splat(0))), kInts, &places[kept]);
    });
    for (int64_t i = 0; i < kept; ++i) ++counts[places[i]];
    counts[bins] += count - kept;
  }
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(round_to_grid);
HWY_EXPORT(find_extent);
HWY_EXPORT(add_to_bins);

void round_affine(std::span<const float> in, const AffineGrid& grid, float* out) {
  HWY_DYNAMIC_DISPATCH(round_to_grid)(in, grid, out);
}

ValueRange extent_of(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(find_extent)(values); }

void count_in_bins(std::span<const float> values, float low, float high, std::span<int64_t> counts) {
  HWY_DYNAMIC_DISPATCH(add_to_bins)(values, low, high, counts);
}

}  // namespace tare
#endif
