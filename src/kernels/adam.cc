#include "kernels/adam.h"

#include <cmath>

#include "base/threads.h"

namespace tare {

void take_adam_step(std::span<const float> gradients, double rate, int64_t step, Matrix state) {
  constexpr float kMeanDecay = 0.9F;
  constexpr float kSquareDecay = 0.99F;
  constexpr float kEpsilon = 1e-8F;
  const auto speed = static_cast<float>(rate / (1 - std::pow(kMeanDecay, step)));
  const auto unbiasing = static_cast<float>(1 / (1 - std::pow(kSquareDecay, step)));
  parallel_for(state.cols, 8192, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float gradient = std::isfinite(gradients[i] * gradients[i]) ? gradients[i] : 0;
      float& own = state.row(0)[i];
      float& mean = state.row(1)[i];
      float& square = state.row(2)[i];
      mean = (kMeanDecay * mean) + ((1 - kMeanDecay) * gradient);
      square = (kSquareDecay * square) + ((1 - kSquareDecay) * gradient * gradient);
      // A step is a share of the stretched value, which therefore keeps its sign.
      own -= (1 + own) * speed * mean / (std::sqrt(square * unbiasing) + kEpsilon);
    }
  });
}

void stretch(std::span<const float> stretches, float offset, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] += (values[i] + offset) * stretches[i];
}

}  // namespace tare
