// Each lane holds one query. Scores and outputs are then [key or channel][query], the softmax runs down the lanes with
// no reduction across them, and both products are one small kernel that broadcasts keys or values.
#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowsAtOnce = 4;  // With two vectors of queries, eight sums: enough to hide the latency.
constexpr int64_t kKeysPerTile = 64;
constexpr int64_t kMaxQueries = 2 * kMaxLanes;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

HWY_INLINE int64_t tile_queries() { return 2 * lanes(); }

// One head's keys and values, each [token][channel], and padded with zeros to whole steps of the kernel.
struct Head {
  ConstMatrix keys;
  ConstMatrix values;
  int64_t index;  // Among the heads of queries.
};

struct QueryTile {
  ConstMatrix queries;  // At most tile_queries() rows, of one head.
  int64_t position;     // Of the first.
  Matrix out;
};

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

int64_t first_seen(int64_t position, const AttentionShape& shape) {
  return std::max({int64_t{0}, shape.window > 0 ? position - shape.window + 1 : 0,
                   shape.chunk > 0 ? position / shape.chunk * shape.chunk : 0});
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

void adjust_scores(float* scores, Range keys, int64_t position, const AttentionShape& shape, int64_t head) {
  if (shape.cap != 0) {
    change_scores(scores, keys, position, [&](Vec score, IntVec /*distance*/, int64_t /*query*/) HWY_ATTR {
      return keep_nan(score, hn::Mul(hn::Tanh(kFloats, hn::Mul(score, splat(1 / shape.cap))), splat(shape.cap)));
    });
  }
  if (!shape.slopes.empty()) {
    change_scores(scores, keys, position, [&](Vec score, IntVec distance, int64_t /*query*/) HWY_ATTR {
      return hn::NegMulAdd(hn::ConvertTo(kFloats, distance), splat(shape.slopes[head]), score);
    });
  }
  if (keys.end() - 1 <= position && keys.first >= first_seen(position + tile_queries() - 1, shape)) return;
  alignas(64) std::array<int32_t, kMaxQueries> farthest{};
  for (int64_t query = 0; query < tile_queries(); ++query) {
    farthest[query] = static_cast<int32_t>(position + query - first_seen(position + query, shape));
  }
  change_scores(scores, keys, position, [&](Vec score, IntVec distance, int64_t query) HWY_ATTR {
    const auto hidden = hn::Or(hn::IsNegative(distance), hn::Gt(distance, hn::Load(kInts, &farthest[query])));
    return hn::IfThenElse(hn::RebindMask(kFloats, hidden), splat(kHidden), score);
  });
}

// The softmax so far, per query.
struct Running {
  alignas(64) std::array<float, kMaxQueries> top;
  alignas(64) std::array<float, kMaxQueries> total;
  alignas(64) std::array<float, kMaxQueries> keep;  // What the last tile did to the weight of those before it.
};

void exponentiate(float* scores, int64_t keys, Running& running) {
  for (int64_t query = 0; query < tile_queries(); query += lanes()) {
    float* column = scores + query;
    const Vec old_top = hn::Load(kFloats, &running.top[query]);
    Vec top = old_top;
    for (int64_t key = 0; key < keys; ++key) top = hn::Max(top, hn::Load(kFloats, column + (key * tile_queries())));
    // Weights below e^-60 change no F32 sum, and would reach the products as slow subnormals.
    const auto weigh = [&](Vec score) HWY_ATTR {
      const Vec exponent = hn::Sub(score, top);
      const Vec weight = keep_nan(exponent, hn::Exp(kFloats, hn::Max(exponent, splat(-60))));
      return hn::IfThenZeroElse(hn::Lt(exponent, splat(-60)), weight);
    };
    const Vec keep = weigh(old_top);
    Vec total = hn::Mul(hn::Load(kFloats, &running.total[query]), keep);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec weight = weigh(hn::Load(kFloats, column + (key * tile_queries())));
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
  const int64_t key_size = head.keys.cols;
  const int64_t value_size = head.values.cols;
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

  Running running{};
  running.top.fill(shape.sinks.empty() ? std::numeric_limits<float>::lowest() : shape.sinks[head.index]);
  running.total.fill(shape.sinks.empty() ? 0 : 1);
  const int64_t start = first_seen(tile.position, shape) / kRowsAtOnce * kRowsAtOnce;
  const int64_t end = round_up(tile.position + tile.queries.rows, kRowsAtOnce);
  for (int64_t first = start; first < end; first += kKeysPerTile) {
    const Range keys{first, std::min(kKeysPerTile, end - first)};
    for (int64_t key = 0; key < keys.count; key += kRowsAtOnce) {
      multiply_tile(head.keys.row(first + key), key_size, 1, queries, key_size, nullptr, scores + (key * width));
    }
    adjust_scores(scores, keys, tile.position, shape, head.index);
    exponentiate(scores, keys.count, running);
    for (int64_t channel = 0; channel < value_size; channel += kRowsAtOnce) {
      multiply_tile(head.values.row(first) + channel, 1, value_size, scores, keys.count, running.keep.data(),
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

// In place, a head's rows lie a power of two apart, and evict each other from the cache.
void gather_head(ConstMatrix from, Matrix to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    std::fill(std::copy_n(from.row(row), from.cols, to.row(row)), to.row(row + 1), 0.0F);
  }
  std::fill(to.row(from.rows), to.row(to.rows), 0.0F);
}

}  // namespace

void attend_sequence(ConstMatrix queries, ConstMatrix keys, ConstMatrix values, const AttentionShape& shape,
                     Buffer& scratch, Matrix out) {
  const int64_t key_size = keys.cols / shape.kv_heads;
  const int64_t value_size = values.cols / shape.kv_heads;
  const int64_t tokens = round_up(keys.rows, kRowsAtOnce);
  const int64_t padded_value_size = round_up(value_size, kRowsAtOnce);
  const Matrix gathered = scratch.matrix(shape.kv_heads, tokens * (key_size + padded_value_size));
  const auto keys_of = [&](int64_t head) { return Matrix{gathered.row(head), tokens, key_size}; };
  const auto values_of = [&](int64_t head) { return Matrix{keys_of(head).row(tokens), tokens, padded_value_size}; };
  parallel_for(shape.kv_heads, 1, [&](int64_t head, int64_t /*end*/) HWY_ATTR {
    gather_head(keys.with_cols({head * key_size, key_size}), keys_of(head));
    gather_head(values.with_cols({head * value_size, value_size}), values_of(head));
  });

  const std::vector<Range> tiles = cut(queries.rows, tile_queries());
  parallel_for(shape.heads * std::ssize(tiles), 1, [&](int64_t task, int64_t /*end*/) HWY_ATTR {
    thread_local Buffer tile_scratch;
    const int64_t head = task / std::ssize(tiles);
    const int64_t kv_head = head / (shape.heads / shape.kv_heads);
    const Range rows = tiles[task % tiles.size()];
    const QueryTile tile{.queries = queries.with_rows(rows).with_cols({head * key_size, key_size}),
                         .position = keys.rows - queries.rows + rows.first,
                         .out = out.with_rows(rows).with_cols({head * value_size, value_size})};
    attend_tile(tile, {keys_of(kv_head), values_of(kv_head), head}, shape, tile_scratch);
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(attend_sequence);

void attend(ConstMatrix queries, ConstMatrix keys, ConstMatrix values, const AttentionShape& shape, Buffer& scratch,
            Matrix out) {
  expect(queries.rows <= keys.rows && shape.heads % shape.kv_heads == 0);
  HWY_DYNAMIC_DISPATCH(attend_sequence)(queries, keys, values, shape, scratch, out);
}

}  // namespace tare
#endif
