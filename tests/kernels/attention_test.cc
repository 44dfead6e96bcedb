#include "kernels/attention.h"

#include <numeric>

#include "support/kernels.h"

namespace tare {
namespace {

struct Case {
  AttentionShape shape{.heads = 2, .kv_heads = 2, .scale = 0.25F};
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
  Strided keys(c.keys, shape.kv_heads * c.key_size, 2);
  Strided values(c.keys, shape.kv_heads * c.value_size, 3);
  std::vector<double> wanted;
  for (int64_t row = 0; row < c.queries; ++row) {
    const int64_t end = c.keys - c.queries + row + 1;
    const int64_t in_chunk = shape.chunk > 0 ? ((end - 1) % shape.chunk) + 1 : end;
    const int64_t count = shape.window > 0 ? std::min(in_chunk, shape.window) : in_chunk;
    for (int64_t head = 0; head < shape.heads; ++head) {
      const auto seen = [&](Strided& all, int64_t size) {
        return all.view().with_rows({end - count, count}).with_cols({head * shape.kv_heads / shape.heads * size, size});
      };
      append_reference(c, head, queries.view().row(row) + (head * c.key_size), seen(keys, c.key_size),
                       seen(values, c.value_size), wanted);
    }
  }
  const int64_t cols = shape.heads * c.value_size;
  on_each_target([&] {
    Buffer scratch;
    std::ranges::fill(scratch.resize(200'000), std::byte{0xFF});  // NaN, should any of it be read.
    Strided out(c.queries, cols, 4);
    attend(queries.view(), keys.view(), values.view(), shape, scratch, out.view());
    EXPECT_TRUE(out.matches([&](int64_t row, int64_t col) { return wanted[(row * cols) + col]; }, c.tolerance));
  });
}

TEST(Attention, AnyLength) {
  for (const int64_t keys : {1, 2, 5, 31, 32, 33, 63, 64, 65, 131, 300}) expect_reference({.keys = keys});
}

TEST(Attention, HeadsShareKeysAndValues) {
  for (const int64_t kv_heads : {1, 2, 3}) {
    expect_reference({.shape = {.heads = 6, .kv_heads = kv_heads, .scale = 0.3F}});
  }
}

TEST(Attention, AnyKeyAndValueSize) {
  for (const auto& [key_size, value_size] : {std::pair(1, 1), {7, 7}, {24, 10}, {5, 33}, {128, 128}}) {
    expect_reference({.key_size = key_size, .value_size = value_size});
  }
}

TEST(Attention, WindowsAndFewerQueriesThanKeys) {
  for (const int64_t window : {0, 1, 2, 31, 64, 65, 100, 200, 201, INT32_MAX}) {
    for (const int64_t queries : {1, 37, 201}) {
      expect_reference(
          {.shape = {.heads = 2, .kv_heads = 1, .scale = 0.25F, .window = window}, .keys = 201, .queries = queries});
    }
  }
}

TEST(Attention, Chunks) {
  for (const int64_t chunk : {1, 7, 64, 100, 201, INT32_MAX}) {
    for (const int64_t queries : {37, 201}) {
      expect_reference(
          {.shape = {.heads = 2, .kv_heads = 1, .scale = 0.25F, .chunk = chunk}, .keys = 201, .queries = queries});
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
      shape.kv_heads = 2;
      shape.window = window;
      expect_reference({.shape = shape, .keys = 150, .queries = 141});
    }
  }
}

TEST(Attention, AKeyThatIsNanSpoilsOnlyTheQueriesThatSeeIt) {
  Strided queries(80, 4, 1);
  Strided keys(80, 4, 2);
  keys.view().row(5)[0] = NAN;
  on_each_target([&] {
    Buffer scratch;
    for (const float cap : {0.0F, 50.0F}) {
      Strided out(80, 4, 3);
      attend(queries.view(), keys.view(), queries.view(), {.heads = 1, .kv_heads = 1, .cap = cap}, scratch, out.view());
      for (int64_t row = 0; row < 80; ++row) ASSERT_EQ(std::isnan(out(row, 0)), row >= 5) << row;
    }
  });
}

TEST(Attention, LargeScores) {
  for (const int64_t window : {0, 3}) {
    expect_reference(
        {.shape = {.heads = 1, .kv_heads = 1, .scale = 64, .window = window}, .keys = 150, .tolerance = 1e-3});
    expect_reference({.shape = {.heads = 1, .kv_heads = 1, .scale = 1e30F, .window = window}, .keys = 150});
  }
}

}  // namespace
}  // namespace tare
