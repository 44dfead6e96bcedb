// The kernels of kernels/softmax.h.
#include <algorithm>

#include "cuda/floats.h"

namespace tare::cuda {
namespace {

void tally_logits(ConstMatrix logits, ConstMatrix other, int64_t first_token, std::span<LogitTally> tallies) {
  const Temporary<LogitTally> held(tallies.first(logits.rows));
  for_each_team(logits.rows, 1, logits.cols,
                [=, logits = view(logits), other = view(other), held = held.view()] __device__(Team team, int64_t row,
                                                                                               int64_t /*col*/) {
                  const float top =
                      largest_of(team, logits.cols, held[row].top, [&](int64_t col) { return logits(row, col); });
                  // Counted from the end, the first token that reaches the top has the largest number.
                  const int64_t from_end = largest_of(team, logits.cols, int64_t{0}, [&](int64_t col) {
                    return logits(row, col) == top ? logits.cols - col : 0;
                  });
                  const SumPair<float> sums = sum_of(team, logits.cols, [&](int64_t col) {
                    const float weight = expf(logits(row, col) - top);
                    return SumPair<float>{weight, other.empty() ? 0 : weight * (logits(row, col) - other(row, col))};
                  });
                  team.for_each(1, [&](int64_t /*index*/) {
                    LogitTally& tally = held[row];
                    const double keep = exp(static_cast<double>(tally.top) - top);
                    if (top > tally.top) tally.top_token = static_cast<int32_t>(first_token + logits.cols - from_end);
                    tally.top = top;
                    tally.total = (tally.total * keep) + sums.first;
                    tally.gap = (tally.gap * keep) + sums.second;
                  });
                });
  held.read_into(tallies.data());
}

void pick_logits(ConstMatrix logits, int64_t first_token, std::span<const int32_t> targets, std::span<float> picked) {
  const int64_t count = std::min(logits.rows, std::ssize(targets));
  const Temporary<int32_t> tokens(targets.first(count));
  const Temporary<float> held(picked.first(count));
  for_each(1, count,
           [=, logits = view(logits), tokens = tokens.view(), held = held.view()] __device__(int64_t /*row*/,
                                                                                             int64_t index) {
             const int64_t col = tokens[index] - first_token;
             if (col >= 0 && col < logits.cols) held[index] = logits(index, col);
           });
  held.read_into(picked.data());
}

}  // namespace

void add_softmax_kernels(DeviceKernels& table) {
  table.tally_logits = tally_logits;
  table.pick_logits = pick_logits;
}

}  // namespace tare::cuda
