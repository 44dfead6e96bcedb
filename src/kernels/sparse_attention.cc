// Chooses the keys that each query of a sparse attention keeps.
#include <algorithm>
#include <compare>
#include <numeric>
#include <vector>

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/attention.h"
#include "kernels/device_kernels.h"
#include "kernels/rows.h"

namespace tare {
namespace {

// Scores the keys for one token, whose query has a row per head. Factors that change no order are left out.
std::vector<float> index_scores(ConstMatrix queries, ConstMatrix weights, const CachePages& pages, Range keys) {
  constexpr int64_t kPage = CachePages::kTokens;
  std::vector<float> scores(keys.count);
  std::vector<float> memory(queries.rows * kPage);
  for (int64_t first = keys.first; first < keys.end(); first = round_up(first + 1, kPage)) {
    const int64_t count = std::min(round_up(first + 1, kPage), keys.end()) - first;
    const Matrix products{memory.data(), queries.rows, count};
    multiply_by_transposed(queries, pages.keys(first / kPage, 0).with_rows({first % kPage, count}), products);
    activate(Activation::kRelu, {products.data, 1, products.rows * count});
    multiply(weights, products, {&scores[first - keys.first], 1, count});
  }
  return scores;
}

// Of two equal scores, the later key's wins.
void keep_top_keys(const std::vector<float>& scores, int64_t first_key, std::span<float> chosen) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last = order.begin() + std::ssize(chosen);
  std::nth_element(order.begin(), last, order.end(), [&](int32_t a, int32_t b) {
    const std::strong_ordering relation = std::strong_order(scores[a], scores[b]);
    return relation == std::strong_ordering::equal ? a > b : relation == std::strong_ordering::greater;
  });
  std::sort(order.begin(), last);
  std::transform(order.begin(), last, chosen.begin(), [&](int32_t key) { return static_cast<float>(first_key + key); });
}

}  // namespace

void choose_keys(ConstMatrix queries, ConstMatrix weights, const CachePages& keys, const AttentionShape& shape,
                 Matrix chosen) {
  if (const DeviceKernels* device = kernels_for(queries.data))
    return device->choose_keys(queries, weights, keys, shape, chosen);
  parallel_for(queries.rows, 1, [&](int64_t row, int64_t /*end*/) {
    const int64_t position = keys.length() - queries.rows + row;
    if (!shape.chooses(position)) return;
    const int64_t start = shape.first_seen(position);
    const ConstMatrix heads{queries.row(row), weights.cols, keys.shape().key_size};
    keep_top_keys(index_scores(heads, weights.with_rows({row, 1}), keys, {start, position + 1 - start}), start,
                  {chosen.row(row), static_cast<size_t>(chosen.cols)});
  });
}

}  // namespace tare
