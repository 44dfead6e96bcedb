#include "kernels/softmax.h"

#include <algorithm>

#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

void tally_row(const float* logits, const float* other, int64_t count, int64_t first_token, LogitTally& tally) {
  Vec tops = splat(tally.top);
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) tops = hn::Max(tops, hn::LoadU(kFloats, logits + i));
  const float top = hn::ReduceMax(kFloats, hn::Max(tops, hn::LoadNOr(tops, kFloats, logits + i, count - i)));
  if (top > tally.top) {
    const double keep = std::exp(static_cast<double>(tally.top) - top);
    tally.total *= keep;
    tally.gap *= keep;
    tally.top = top;
    tally.top_token = static_cast<int32_t>(first_token + (std::find(logits, logits + count, top) - logits));
  }

  Vec total = splat(0);
  Vec gap = splat(0);
  for_each_slot(count, [&](auto slot) HWY_ATTR {
    const Vec logit = slot.load(logits);
    const Vec exponent = hn::Sub(logit, splat(top));
    // The floor keeps the weights from becoming slow subnormals, and is far below what a sum can show.
    const Vec weight =
        slot.zero_past_end(keep_nan(exponent, hn::Exp(kFloats, hn::Clamp(exponent, splat(-60), splat(0)))));
    total = hn::Add(total, weight);
    if (other != nullptr) gap = hn::MulAdd(weight, hn::Sub(logit, slot.load(other)), gap);
  });
  tally.total += hn::ReduceSum(kFloats, total);
  tally.gap += hn::ReduceSum(kFloats, gap);
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(tally_row);

void tally_logits(ConstMatrix logits, ConstMatrix other, int64_t first_token, std::span<LogitTally> tallies) {
  if (const DeviceKernels* device = kernels_for(logits.data))
    return device->tally_logits(logits, other, first_token, tallies);
  parallel_rows(logits, [&](int64_t row) {
    const float* other_row = other.rows > 0 ? other.row(row) : nullptr;
    HWY_DYNAMIC_DISPATCH(tally_row)(logits.row(row), other_row, logits.cols, first_token, tallies[row]);
  });
}

void pick_logits(ConstMatrix logits, int64_t first_token, std::span<const int32_t> targets, std::span<float> picked) {
  if (const DeviceKernels* device = kernels_for(logits.data))
    return device->pick_logits(logits, first_token, targets, picked);
  for (int64_t row = 0; row < std::min(logits.rows, std::ssize(targets)); ++row) {
    const int64_t column = targets[row] - first_token;
    if (column >= 0 && column < logits.cols) picked[row] = logits.row(row)[column];
  }
}

}  // namespace tare
#endif
