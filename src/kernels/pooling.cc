#include "kernels/pooling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/threads.h"
#include "kernels/device_kernels.h"

namespace tare {

void pool_runs(ConstMatrix values, ConstMatrix scores, ConstMatrix shifts, Matrix out) {
  if (const DeviceKernels* device = kernels_for(out.data)) return device->pool_runs(values, scores, shifts, out);
  const int64_t run = shifts.rows;
  const bool overlaps = values.cols > out.cols;
  parallel_tasks(out.rows, [&](int64_t row) {
    const int64_t start = values.rows - ((out.rows - row) * run);
    const auto for_each_value = [&](const auto& visit) {
      for (int64_t token = overlaps && start > 0 ? start - run : start; token < start + run; ++token) {
        const int64_t first = overlaps && token >= start ? out.cols : 0;
        const float* own_scores = scores.row(token) + first;
        const float* own_shifts = shifts.row(token % run) + first;
        for (int64_t col = 0; col < out.cols; ++col)
          visit(col, values.row(token)[first + col], own_scores[col] + own_shifts[col]);
      }
    };
    std::vector<float> tops(out.cols, std::numeric_limits<float>::lowest());
    std::vector<float> totals(out.cols);
    float* const sums = out.row(row);
    std::fill_n(sums, out.cols, 0.0F);
    for_each_value([&](int64_t col, float /*value*/, float score) { tops[col] = std::max(tops[col], score); });
    for_each_value([&](int64_t col, float value, float score) {
      const float weight = std::exp(score - tops[col]);
      totals[col] += weight;
      sums[col] += weight * value;
    });
    for (int64_t col = 0; col < out.cols; ++col) sums[col] /= totals[col];
  });
}

}  // namespace tare
