#include "kernels/attention.h"

#include <numeric>

#include "kernels/matmul.h"
#include "support/kernels.h"

namespace tare {
namespace {

struct Case {
  AttentionShape shape{.heads = 2, .scale = 0.25F};
  int64_t kv_heads = 2;
  int64_t keys = 70;
  int64_t queries = keys;
  int64_t key_size = 16;
  int64_t value_size = key_size;
  double tolerance = 1e-5;
};

void append_reference(const Case& c, int64_t head, const float* query, ConstMatrix keys, ConstMatrix values,
                      std::vector<double>& out) {
  std::vector<double> weights(keys.rows);
  for (int64_t key = 0; key < keys.rows; ++key) {
    for (int64_t i = 0; i < keys.cols; ++i) {
      weights[key] += static_cast<double>(query[i]) * keys.row(key)[i] * c.shape.scale;
    }
    if (c.shape.cap != 0) weights[key] = c.shape.cap * std::tanh(weights[key] / c.shape.cap);
    if (!c.shape.slopes.empty()) weights[key] -= c.shape.slopes[head] * static_cast<double>(keys.rows - 1 - key);
  }
  if (!c.shape.sinks.empty()) weights.push_back(c.shape.sinks[head]);
  const double top = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (int64_t i = 0; i < values.cols; ++i) {
    out.push_back(0);
    for (int64_t key = 0; key < keys.rows; ++key) out.back() += weights[key] / total * values.row(key)[i];
  }
}

void expect_reference(const Case& c) {
  const AttentionShape& shape = c.shape;
  SCOPED_TRACE(testing::Message() << c.queries << " queries, " << c.keys << " keys, window " << shape.window);
  Strided queries(c.queries, shape.heads * c.key_size, 1);
  Strided keys(c.keys, c.kv_heads * c.key_size, 2);
  Strided values(c.keys, c.kv_heads * c.value_size, 3);
  std::vector<double> wanted;
  for (int64_t row = 0; row < c.queries; ++row) {
    const int64_t end = c.keys - c.queries + row + 1;
    const int64_t in_chunk = shape.chunk > 0 ? ((end - 1) % shape.chunk) + 1 : end;
    const int64_t count = shape.window > 0 ? std::min(in_chunk, shape.window) : in_chunk;
    for (int64_t head = 0; head < shape.heads; ++head) {
      const auto seen = [&](Strided& all, int64_t size) {
        return all.view().with_rows({end - count, count}).with_cols({head * c.kv_heads / shape.heads * size, size});
      };
      append_reference(c, head, queries.view().row(row) + (head * c.key_size), seen(keys, c.key_size),
                       seen(values, c.value_size), wanted);
    }
  }
  const int64_t cols = shape.heads * c.value_size;
  on_each_target([&] {
    CachePages cache({c.kv_heads, c.key_size, c.value_size});
    for (const Range rows : cut(c.keys, 45)) cache.append(keys.view().with_rows(rows), values.view().with_rows(rows));
    Strided out(c.queries, cols, 4);
    attend(queries.view(), cache, shape, out.view());
    EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return wanted[(row * cols) + col]; }, c.tolerance));
  });
  if (c.queries != c.keys) return;
  AttentionShape narrow = shape;
  narrow.compute = DType::kBf16;
  Strided out(c.queries, cols, 4);
  const bool is_plain = shape.cap == 0 && shape.sinks.empty() && shape.slopes.empty();
  const bool taken = attend_on_amx(queries.view(), keys.view(), values.view(), {c.kv_heads, c.key_size, c.value_size},
                                   narrow, out.view());
  EXPECT_EQ(taken, has_amx() && is_plain && c.keys >= 32);
  if (!taken || shape.scale > 1) return;  // BF16 cannot hold scores that lie so far apart.
  EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return wanted[(row * cols) + col]; }, 0.03));
}

TEST(Attention, AnyLength) {
  for (const int64_t keys : {1, 2, 5, 31, 32, 33, 63, 64, 65, 131, 300}) expect_reference({.keys = keys});
}

TEST(Attention, HeadsShareKeysAndValues) {
  for (const int64_t kv_heads : {1, 2, 3}) {
    expect_reference({.shape = {.heads = 6, .scale = 0.3F}, .kv_heads = kv_heads});
  }
}

TEST(Attention, AnyKeyAndValueSize) {
  for (const auto& [key_size, value_size] : {std::pair(1, 1), {7, 7}, {24, 10}, {5, 33}, {128, 128}}) {
    for (const int64_t queries : {1, 70})
      expect_reference({.queries = queries, .key_size = key_size, .value_size = value_size});
  }
}

TEST(Attention, WindowsAndFewerQueriesThanKeys) {
  for (const int64_t window : {0, 1, 2, 31, 64, 65, 100, 200, 201, INT32_MAX}) {
    for (const int64_t queries : {1, 8, 37, 201}) {
      expect_reference(
          {.shape = {.heads = 2, .scale = 0.25F, .window = window}, .kv_heads = 1, .keys = 201, .queries = queries});
    }
  }
}

TEST(Attention, Chunks) {
  for (const int64_t chunk : {1, 7, 64, 100, 201, INT32_MAX}) {
    for (const int64_t queries : {3, 37, 201}) {
      expect_reference(
          {.shape = {.heads = 2, .scale = 0.25F, .chunk = chunk}, .kv_heads = 1, .keys = 201, .queries = queries});
    }
  }
}

TEST(Attention, CapsSlopesAndSinksAloneAndTogether) {
  const std::vector<float> slopes{0.5F, 0.1F, 0.01F, 0};
  const std::vector<float> sinks{-200, 0.5F, 4, 200};
  for (const int64_t window : {0, 9}) {
    for (AttentionShape shape : std::vector<AttentionShape>{
             {.cap = 1.5F}, {.slopes = slopes}, {.sinks = sinks}, {.cap = 3, .sinks = sinks, .slopes = slopes}}) {
      shape.heads = 4;
      shape.window = window;
      for (const int64_t queries : {2, 141}) expect_reference({.shape = shape, .keys = 150, .queries = queries});
    }
  }
}

TEST(Attention, AKeyThatIsNanSpoilsOnlyTheQueriesThatSeeIt) {
  Strided queries(80, 4, 1);
  Strided keys(80, 4, 2);
  keys.view().row(5)[0] = NAN;
  on_each_target([&] {
    CachePages cache({1, 4, 4});
    cache.append(keys.view(), queries.view());
    for (const float cap : {0.0F, 50.0F}) {
      Strided out(80, 4, 3);
      attend(queries.view(), cache, {.heads = 1, .cap = cap}, out.view());
      for (int64_t row = 0; row < 80; ++row) ASSERT_EQ(std::isnan(out(row, 0)), row >= 5) << row;
    }
  });
}

TEST(CachePages, AForkAndItsParentDoNotSeeEachOthersTokens) {
  Strided rows(200, 4, 1);
  const auto some = [&](int64_t first, int64_t count) { return rows.view().with_rows({first, count}); };
  CachePages parent({1, 4, 4});
  parent.append(some(0, 70), some(0, 70));
  CachePages child = parent;
  child.truncate(66);
  child.append(some(100, 2), some(100, 2));
  parent.append(some(150, 1), some(150, 1));
  EXPECT_EQ(child.keys(0, 0).data, parent.keys(0, 0).data);
  EXPECT_EQ(child.values(1, 0).row(2)[3], rows(100, 3));
  EXPECT_EQ(parent.values(1, 0).row(2)[3], rows(66, 3));
  EXPECT_EQ(parent.keys(1, 0).row(6)[0], rows(150, 0));
}

TEST(Attention, LargeScores) {
  for (const int64_t window : {0, 3}) {
    expect_reference(
        {.shape = {.heads = 1, .scale = 64, .window = window}, .kv_heads = 1, .keys = 150, .tolerance = 1e-3});
    expect_reference({.shape = {.heads = 1, .scale = 1e30F, .window = window}, .kv_heads = 1, .keys = 150});
  }
}

}  // namespace
}  // namespace tare
