// Tiled attention with an online softmax, as in FlashAttention (Dao et al. 2022, arXiv:2205.14135).
//
// Each SIMD lane holds one query. Scores and outputs are then [key or channel][query], the softmax runs down the lanes
// with no reduction across them, and both products are one small kernel that broadcasts keys or values. A few queries
// would leave most lanes idle, so they go one by one, with channels in the lanes.
#include "kernels/attention.h"

#include <array>
#include <limits>

#include "base/buffer.h"
#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowsAtOnce = 4;  // With two vectors of queries that makes eight sums, which hide the latency.
constexpr int64_t kKeysPerTile = CachePages::kTokens;
constexpr int64_t kFewQueries = 8;
constexpr int64_t kMaxQueries = 2 * kMaxLanes;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

HWY_INLINE int64_t tile_queries() { return 2 * lanes(); }

struct Head {
  const CachePages& cache;
  int64_t index;   // This counts query heads.
  int64_t shared;  // This counts KV heads.

  ConstMatrix keys(int64_t position) const { return cache.keys(position / kKeysPerTile, shared); }
  ConstMatrix values(int64_t position) const { return cache.values(position / kKeysPerTile, shared); }
};

struct QueryTile {
  ConstMatrix queries;  // These are at most tile_queries() rows of one head.
  int64_t position;     // This is the first query's position.
  Matrix out;
  ConstMatrix chosen;
};

// `scores` has a row per key, `stride` apart, and a column per query.
void hide_unchosen(float* scores, int64_t stride, Range keys, const QueryTile& tile, const AttentionShape& shape) {
  for (int64_t query = 0; query < tile.queries.rows; ++query) {
    if (!shape.chooses(tile.position + query)) continue;
    const float* end = tile.chosen.row(query) + tile.chosen.cols;
    const float* next = std::lower_bound(tile.chosen.row(query), end, static_cast<float>(keys.first));
    for (int64_t key = 0; key < keys.count; ++key) {
      if (next != end && *next == static_cast<float>(keys.first + key)) {
        ++next;
      } else {
        scores[(key * stride) + query] = kHidden;
      }
    }
  }
}

// sums[i][query] = sums[i][query] x keep[query] + sum over k of a[i x a_row + k x a_step] x b[k][query], for four i.
// A null `keep` starts from zero.
HWY_INLINE void multiply_tile(const float* a, int64_t a_row, int64_t a_step, const float* b, int64_t depth,
                              const float* keep, float* sums) {
  const auto start = [&](int64_t i) HWY_ATTR {
    if (keep == nullptr) return splat(0);
    return hn::Mul(hn::Load(kFloats, sums + (i * lanes())), hn::Load(kFloats, keep + (i % 2 * lanes())));
  };
  Vec s0 = start(0);
  Vec s1 = start(1);
  Vec s2 = start(2);
  Vec s3 = start(3);
  Vec s4 = start(4);
  Vec s5 = start(5);
  Vec s6 = start(6);
  Vec s7 = start(7);
  for (int64_t k = 0; k < depth; ++k, a += a_step, b += tile_queries()) {
    const Vec low = hn::Load(kFloats, b);
    const Vec high = hn::Load(kFloats, b + lanes());
    const auto add_row = [&](int64_t i, Vec& low_sum, Vec& high_sum) HWY_ATTR {
      const Vec factor = splat(a[i * a_row]);
      low_sum = hn::MulAdd(factor, low, low_sum);
      high_sum = hn::MulAdd(factor, high, high_sum);
    };
    add_row(0, s0, s1);
    add_row(1, s2, s3);
    add_row(2, s4, s5);
    add_row(3, s6, s7);
  }
  const auto finish = [&](int64_t i, Vec low_sum, Vec high_sum) HWY_ATTR {
    hn::Store(low_sum, kFloats, sums + (i * tile_queries()));
    hn::Store(high_sum, kFloats, sums + (i * tile_queries()) + lanes());
  };
  finish(0, s0, s1);
  finish(1, s2, s3);
  finish(2, s4, s5);
  finish(3, s6, s7);
}

// Calls change(score, the query's position - the key's, the lanes' first query) on each vector of scores.
template <class Change>
HWY_INLINE void change_scores(float* scores, Range keys, int64_t position, const Change& change) {
  for (int64_t key = 0; key < keys.count; ++key) {
    for (int64_t query = 0; query < tile_queries(); query += lanes()) {
      float* at = scores + (key * tile_queries()) + query;
      hn::Store(change(hn::Load(kFloats, at), hn::Iota(kInts, position + query - keys.first - key), query), kFloats,
                at);
    }
  }
}

HWY_INLINE Vec capped(Vec score, float cap) {
  return keep_nan(score, hn::Mul(hn::Tanh(kFloats, hn::Mul(score, splat(1 / cap))), splat(cap)));
}

// Weights below e^-60 change no F32 sum, and would reach the products as slow subnormals.
HWY_INLINE Vec weight_of(Vec score, Vec top) {
  const Vec exponent = hn::Sub(score, top);
  const Vec weight = keep_nan(exponent, hn::Exp(kFloats, hn::Max(exponent, splat(-60))));
  return hn::IfThenZeroElse(hn::Lt(exponent, splat(-60)), weight);
}

void adjust_scores(float* scores, Range keys, int64_t position, const AttentionShape& shape, int64_t head) {
  if (shape.cap != 0) {
    change_scores(scores, keys, position,
                  [&](Vec score, IntVec /*distance*/, int64_t /*query*/) HWY_ATTR { return capped(score, shape.cap); });
  }
  if (!shape.slopes.empty()) {
    change_scores(scores, keys, position, [&](Vec score, IntVec distance, int64_t /*query*/) HWY_ATTR {
      return hn::NegMulAdd(hn::ConvertTo(kFloats, distance), splat(shape.slopes[head]), score);
    });
  }
  if (keys.end() - 1 <= position && keys.first >= shape.first_seen(position + tile_queries() - 1)) return;
  alignas(64) std::array<int32_t, kMaxQueries> farthest{};
  for (int64_t query = 0; query < tile_queries(); ++query) {
    farthest[query] = static_cast<int32_t>(position + query - shape.first_seen(position + query));
  }
  change_scores(scores, keys, position, [&](Vec score, IntVec distance, int64_t query) HWY_ATTR {
    const auto hidden = hn::Or(hn::IsNegative(distance), hn::Gt(distance, hn::Load(kInts, &farthest[query])));
    return hn::IfThenElse(hn::RebindMask(kFloats, hidden), splat(kHidden), score);
  });
}

// The running maximum and sum of each query's softmax.
struct OnlineSoftmax {
  alignas(64) std::array<float, kMaxQueries> top;
  alignas(64) std::array<float, kMaxQueries> total;
  alignas(64) std::array<float, kMaxQueries> keep;  // The last tile rescaled the earlier weights by this factor.
};

void exponentiate(float* scores, int64_t keys, OnlineSoftmax& running) {
  for (int64_t query = 0; query < tile_queries(); query += lanes()) {
    float* column = scores + query;
    const Vec old_top = hn::Load(kFloats, &running.top[query]);
    Vec top = old_top;
    for (int64_t key = 0; key < keys; ++key) top = hn::Max(top, hn::Load(kFloats, column + (key * tile_queries())));
    const Vec keep = weight_of(old_top, top);
    Vec total = hn::Mul(hn::Load(kFloats, &running.total[query]), keep);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = weight_of(hn::Load(kFloats, column + (key * tile_queries())), top);
      hn::Store(weight, kFloats, column + (key * tile_queries()));
      total = hn::Add(total, weight);
    }
    hn::Store(top, kFloats, &running.top[query]);
    hn::Store(total, kFloats, &running.total[query]);
    hn::Store(keep, kFloats, &running.keep[query]);
  }
}

void attend_tile(const QueryTile& tile, const Head& head, const AttentionShape& shape, Buffer& scratch) {
  const int64_t width = tile_queries();
  const int64_t key_size = head.cache.shape().key_size;
  const int64_t value_size = round_up(head.cache.shape().value_size, kRowsAtOnce);
  float* queries = scratch.array<float>((key_size + value_size + kKeysPerTile) * width);
  float* sums = queries + (key_size * width);
  float* scores = sums + (value_size * width);
  std::fill(queries, scores, 0.0F);
  for (int64_t query = 0; query < tile.queries.rows; ++query) {
    const float* row = tile.queries.row(query);
    for (int64_t channel = 0; channel < key_size; ++channel) {
      queries[(channel * width) + query] = row[channel] * shape.scale;
    }
  }

  OnlineSoftmax running{};
  running.top.fill(shape.sinks.empty() ? std::numeric_limits<float>::lowest() : shape.sinks[head.index]);
  running.total.fill(shape.sinks.empty() ? 0 : 1);
  const int64_t start = shape.first_seen(tile.position) / kRowsAtOnce * kRowsAtOnce;
  const int64_t end = round_up(tile.position + tile.queries.rows, kRowsAtOnce);
  for (int64_t first = start; first < end; first = round_up(first + 1, kKeysPerTile)) {
    const Range keys{first, std::min(round_up(first + 1, kKeysPerTile), end) - first};
    const ConstMatrix key_rows = head.keys(first).with_rows({first % kKeysPerTile, keys.count});
    const ConstMatrix value_rows = head.values(first).with_rows({first % kKeysPerTile, keys.count});
    for (int64_t key = 0; key < keys.count; key += kRowsAtOnce) {
      multiply_tile(key_rows.row(key), key_rows.stride, 1, queries, key_size, nullptr, scores + (key * width));
    }
    adjust_scores(scores, keys, tile.position, shape, head.index);
    hide_unchosen(scores, width, keys, tile, shape);
    exponentiate(scores, keys.count, running);
    for (int64_t channel = 0; channel < value_size; channel += kRowsAtOnce) {
      multiply_tile(value_rows.data + channel, 1, value_rows.stride, scores, keys.count, running.keep.data(),
                    sums + (channel * width));
    }
  }

  for (int64_t query = 0; query < tile.out.rows; ++query) {
    const float inverse = 1 / running.total[query];
    float* row = tile.out.row(query);
    for (int64_t channel = 0; channel < tile.out.cols; ++channel) {
      row[channel] = sums[(channel * width) + query] * inverse;
    }
  }
}

// Replaces the scores by unnormalised softmax weights, and returns their sum, which includes any sink's weight.
float softmax_weights(float* scores, int64_t count, const AttentionShape& shape, int64_t head) {
  const float sink = shape.sinks.empty() ? std::numeric_limits<float>::lowest() : shape.sinks[head];
  Vec tops = splat(sink);
  for (int64_t key = 0; key < count; key += lanes()) {
    Vec score = hn::Load(kFloats, scores + key);
    if (shape.cap != 0) score = capped(score, shape.cap);
    if (!shape.slopes.empty()) {
      score = hn::MulAdd(hn::ConvertTo(kFloats, hn::Iota(kInts, key + 1 - count)), splat(shape.slopes[head]), score);
    }
    score = hn::IfThenElse(hn::FirstN(kFloats, std::min(count - key, lanes())), score, splat(kHidden));
    hn::Store(score, kFloats, scores + key);
    tops = hn::Max(tops, score);
  }
  const Vec top = hn::MaxOfLanes(kFloats, tops);
  Vec total = splat(0);
  for (int64_t key = 0; key < count; key += lanes()) {
    const Vec weight = weight_of(hn::Load(kFloats, scores + key), top);
    hn::Store(weight, kFloats, scores + key);
    total = hn::Add(total, weight);
  }
  return hn::ReduceSum(kFloats, total) + (shape.sinks.empty() ? 0 : hn::GetLane(weight_of(splat(sink), top)));
}

// sum += weights x rows
void add_weighted(const float* weights, ConstMatrix rows, float* sum) {
  for_each_slot(rows.cols, [&](auto slot) HWY_ATTR {
    // There are four sums, so that none waits for its last addition.
    Vec s0 = slot.load(sum);
    Vec s1 = splat(0);
    Vec s2 = splat(0);
    Vec s3 = splat(0);
    const auto add = [&](int64_t row, Vec& into)
                         HWY_ATTR { into = hn::MulAdd(splat(weights[row]), slot.load(rows.row(row)), into); };
    int64_t row = 0;
    for (; row + 4 <= rows.rows; row += 4) {
      add(row, s0);
      add(row + 1, s1);
      add(row + 2, s2);
      add(row + 3, s3);
    }
    for (; row < rows.rows; ++row) add(row, s0);
    slot.store(hn::Add(hn::Add(s0, s1), hn::Add(s2, s3)), sum);
  });
}

void attend_one_query(const QueryTile& tile, const Head& head, const AttentionShape& shape, Buffer& scratch) {
  const int64_t start = shape.first_seen(tile.position);
  const int64_t end = tile.position + 1;
  auto* scores = scratch.array<float>(round_up(end - start, kKeysPerTile * kKeysPerTile));
  const auto for_each_page = [&](const auto& visit) HWY_ATTR {
    for (int64_t first = start; first < end; first = round_up(first + 1, kKeysPerTile)) {
      visit(first, Range{first % kKeysPerTile, std::min(round_up(first + 1, kKeysPerTile), end) - first});
    }
  };
  for_each_page([&](int64_t first, Range rows) HWY_ATTR {
    const ConstMatrix keys = head.keys(first).with_rows(rows);
    for (int64_t key = 0; key < keys.rows; ++key) {
      Vec sum = splat(0);
      for_each_slot(keys.cols, [&](auto slot) HWY_ATTR {
        sum = hn::MulAdd(slot.load(tile.queries.data), slot.load(keys.row(key)), sum);
      });
      scores[first - start + key] = hn::ReduceSum(kFloats, sum) * shape.scale;
    }
  });
  hide_unchosen(scores, 1, {start, end - start}, tile, shape);
  const float inverse = 1 / softmax_weights(scores, end - start, shape, head.index);
  std::fill_n(tile.out.data, tile.out.cols, 0.0F);
  for_each_page([&](int64_t first, Range rows) HWY_ATTR {
    add_weighted(scores + (first - start), head.values(first).with_rows(rows), tile.out.data);
  });
  for (int64_t channel = 0; channel < tile.out.cols; ++channel) tile.out.data[channel] *= inverse;
}

}  // namespace

void attend_sequence(ConstMatrix queries, const CachePages& cache, const AttentionShape& shape, Matrix out) {
  const CacheShape& sizes = cache.shape();
  const bool few = queries.rows <= kFewQueries;
  const std::vector<Range> tiles = cut(queries.rows, few ? 1 : tile_queries());
  parallel_for(shape.heads * std::ssize(tiles), 1, [&](int64_t task, int64_t /*end*/) HWY_ATTR {
    thread_local Buffer scratch;
    const int64_t head = task / std::ssize(tiles);
    const Range rows = tiles[task % tiles.size()];
    const QueryTile tile{.queries = queries.with_rows(rows).with_cols({head * sizes.key_size, sizes.key_size}),
                         .position = cache.length() - queries.rows + rows.first,
                         .out = out.with_rows(rows).with_cols({head * sizes.value_size, sizes.value_size}),
                         .chosen = shape.chosen.with_rows(rows)};
    (few ? attend_one_query : attend_tile)(tile, {cache, head, head / (shape.heads / sizes.heads)}, shape, scratch);
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(attend_sequence);

void attend(ConstMatrix queries, const CachePages& cache, const AttentionShape& shape, Matrix out) {
  expect(queries.rows <= cache.length() && shape.heads % cache.shape().heads == 0);
  expect(shape.chosen.cols == 0 || (shape.chosen.rows == queries.rows && shape.cap == 0));
  if (const DeviceKernels* device = kernels_for(queries.data)) return device->attend(queries, cache, shape, out);
  HWY_DYNAMIC_DISPATCH(attend_sequence)(queries, cache, shape, out);
}

// One token has too little work to share among threads, so the sequences go side by side.
void attend_last_tokens(ConstMatrix queries, std::span<const CachePages* const> caches, const AttentionShape& shape,
                        Matrix out) {
  expect(queries.rows == std::ssize(caches));
  if (const DeviceKernels* device = kernels_for(queries.data))
    return device->attend_last_tokens(queries, caches, shape, out);
  parallel_jobs(queries.rows, [&](int64_t row) {
    AttentionShape own = shape;
    own.chosen = shape.chosen.with_rows({row, 1});
    attend(queries.with_rows({row, 1}), *caches[row], own, out.with_rows({row, 1}));
  });
}

}  // namespace tare
#endif
