#include "kernels/feedback.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/feedback.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

// Each column depends on the one before, so four vectors of rows go together to hide the latency.
template <class AnyLevels>
void round_with_feedback(const FeedbackRun& run, const RowGrids& grids, PerRow& errors, Matrix rounded,
                         uint8_t* codes) {
  constexpr int64_t kWidth = 4 * kMaxLanes;
  const AnyLevels levels(run.format, DType::kF32);
  const int64_t count = run.values.rows;
  alignas(64) std::array<float, kLongestRun * kWidth> residuals;  // These are the finished columns' errors.
  const auto at = [](const float* place, int64_t vector)
                      HWY_ATTR { return hn::LoadU(kFloats, place + (vector * lanes())); };
  errors.fill(0);
  for (int64_t first = 0; first < kFeedbackRows; first += 4 * lanes()) {
    for (int64_t col = count - 1; col >= 0; --col) {
      const auto start = [&](int64_t vector) HWY_ATTR {
        return run.gradients.rows > 0 ? at(run.gradients.row(col) + first, vector) : splat(0);
      };
      Vec sum0 = start(0);
      Vec sum1 = start(1);
      Vec sum2 = start(2);
      Vec sum3 = start(3);
      for (int64_t done = count - 1; done > col; --done) {
        const Vec share = splat(run.factor.row(done)[col]);
        const float* taken = &residuals[done * kWidth];
        sum0 = hn::MulAdd(at(taken, 0), share, sum0);
        sum1 = hn::MulAdd(at(taken, 1), share, sum1);
        sum2 = hn::MulAdd(at(taken, 2), share, sum2);
        sum3 = hn::MulAdd(at(taken, 3), share, sum3);
      }
      const float pivot = run.factor.row(col)[col];
      const auto round = [&](Vec sum, int64_t vector) HWY_ATTR {
        const int64_t row = first + (vector * lanes());
        const Vec value = at(run.values.row(col) + row, 0);
        const Vec step = at(&grids.steps[row], 0);
        const Vec zero = at(&grids.zeros[row], 0);
        const Vec wanted = hn::MulAdd(sum, splat(1 / pivot), value);
        const Vec minimum = at(&grids.minima[row], 0);
        const Vec quotient = hn::Div(hn::Sub(wanted, minimum), step);
        const Vec level = levels.nearest(quotient, zero);
        const Vec got = hn::MulAdd(hn::Sub(level, zero), step, minimum);
        const Vec error = hn::Mul(hn::Sub(wanted, got), splat(pivot));
        hn::StoreU(hn::Sub(value, got), kFloats, &residuals[(col * kWidth) + (vector * lanes())]);
        hn::StoreU(hn::MulAdd(error, error, at(&errors[row], 0)), kFloats, &errors[row]);
        if (codes == nullptr) return;
        hn::StoreU(got, kFloats, rounded.row(col) + row);
        store_codes(levels.code(quotient, level), codes + (col * kFeedbackRows) + row);
      };
      round(sum0, 0);
      round(sum1, 1);
      round(sum2, 2);
      round(sum3, 3);
    }
  }
}

}  // namespace

void run_feedback(const FeedbackRun& run, const RowGrids& grids, PerRow& errors, Matrix rounded, uint8_t* codes) {
  with_levels(run.format.element,
              [&]<class AnyLevels>() HWY_ATTR { round_with_feedback<AnyLevels>(run, grids, errors, rounded, codes); });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(run_feedback);

PerRow feedback_errors(const FeedbackRun& run, const RowGrids& grids) {
  PerRow errors;
  HWY_DYNAMIC_DISPATCH(run_feedback)(run, grids, errors, {}, nullptr);
  return errors;
}

void feedback_round(const FeedbackRun& run, const RowGrids& grids, Matrix rounded, uint8_t* codes) {
  PerRow errors;
  HWY_DYNAMIC_DISPATCH(run_feedback)(run, grids, errors, rounded, codes);
}

}  // namespace tare
#endif
