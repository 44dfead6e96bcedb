// Attention as two batched products with a softmax between them. The keys and values are first copied out of their
// pages, and the queries go in tiles whose scores fit in a fixed amount of memory. Sequences that have one query each
// go together, and their keys and values are read where they lie.
#include <algorithm>
#include <array>

#include "cuda/floats.h"

namespace tare::cuda {
namespace {

constexpr int64_t kMostScores = 64 * kMiB;
constexpr int64_t kPageTokens = CachePages::kTokens;

// The query of a row of scores, and the key of its first column.
struct Place {
  int64_t position;
  int64_t first_key;
};

// The pages that hold some positions of each of several caches. See CachePages::page for their layout.
struct Pages {
  struct Cache {
    Range positions;
    int64_t offset;  // Adding this to a page's number gives its index in the table.
  };
  View<View<float>> table;
  View<Cache> caches;
  int64_t key_stride;
  int64_t value_stride;  // This is 0 if a value is the start of its key.

  // Gives a head's keys or values as [token][channel], from a position to the end of its page.
  __device__ View<float> rest_of_page(int64_t cache, bool value, int64_t position, int64_t head) const {
    const int64_t token = position % kPageTokens;
    const bool apart = value && value_stride > 0;
    const int64_t stride = apart ? value_stride : key_stride;
    const View<float> page = table[(position / kPageTokens) + caches[cache].offset];
    return {&page(head, (apart ? kPageTokens * key_stride : 0) + (token * stride)), kPageTokens - token, stride,
            stride};
  }
};

class PageTable {
 public:
  // Each cache's positions run from first(its length) to its end.
  template <class First>
  PageTable(std::span<const CachePages* const> caches, const First& first) : PageTable(list(caches, first)) {}
  PageTable(const CachePages& cache, Range positions)
      : PageTable(std::array{&cache}, [&](int64_t /*length*/) { return positions.first; }) {}

  Pages view() const { return {table_.view(), caches_.view(), shape_.key_stride(), shape_.value_stride()}; }

 private:
  struct Listing {
    CacheShape shape;
    std::vector<View<float>> pages;
    std::vector<Pages::Cache> caches;
  };

  explicit PageTable(const Listing& listing) : shape_(listing.shape), table_(listing.pages), caches_(listing.caches) {}

  template <class First>
  static Listing list(std::span<const CachePages* const> caches, const First& first) {
    Listing listing{caches[0]->shape(), {}, {}};
    for (const CachePages* cache : caches) {
      const int64_t start = first(cache->length());
      listing.caches.push_back({{start, cache->length() - start}, std::ssize(listing.pages) - (start / kPageTokens)});
      for (int64_t page = start / kPageTokens; page * kPageTokens < cache->length(); ++page)
        listing.pages.push_back(cuda::view(cache->page(page)));
    }
    return listing;
  }

  CacheShape shape_;
  Temporary<View<float>> table_;
  Temporary<Pages::Cache> caches_;
};

void store_in_pages(ConstMatrix keys, ConstMatrix values, std::span<const CachePages* const> caches) {
  const CacheShape shape = caches[0]->shape();
  const int64_t each = keys.rows / std::ssize(caches);
  const PageTable table(caches, [&](int64_t length) { return length - each; });
  for (const bool value : {false, true}) {
    if (value && shape.values_in_keys) break;
    const int64_t size = value ? shape.value_size : shape.key_size;
    for_each(keys.rows, shape.heads * size,
             [=, pages = table.view(), in = view(value ? values : keys)] __device__(int64_t row, int64_t col) {
               const int64_t position = pages.caches[row / each].positions.first + (row % each);
               pages.rest_of_page(row / each, value, position, col / size)[col % size] = in(row, col);
             });
  }
}

// Gives the keys or the values as [head and position][channel].
Temporary<float> read_pages(const CachePages& cache, const PageTable& table, Range positions, bool value) {
  const CacheShape& shape = cache.shape();
  Temporary<float> rows(shape.heads * positions.count, value ? shape.value_size : shape.key_size);
  for_each(rows.matrix().rows, rows.matrix().cols,
           [=, pages = table.view(), out = rows.view()] __device__(int64_t row, int64_t col) {
             const int64_t position = positions.first + (row % positions.count);
             out(row, col) = pages.rest_of_page(0, value, position, row / positions.count)[col];
           });
  return rows;
}

// The part of an AttentionShape that says which keys a query sees.
struct Sight {
  int64_t window;
  int64_t chunk;
  View<const float> chosen;

  __device__ int64_t first_seen(int64_t position) const {
    return greater(window > 0 ? greater(position - window + 1, int64_t{0}) : 0,
                   chunk > 0 ? position / chunk * chunk : 0);
  }
  __device__ bool chooses(int64_t position) const {
    return chosen.cols > 0 && position - first_seen(position) >= chosen.cols;
  }
  __device__ bool keeps(int64_t query, int64_t key) const {
    int64_t low = 0;
    for (int64_t high = chosen.cols - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (chosen(query, middle) < static_cast<float>(key)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return chosen(query, low) == static_cast<float>(key);
  }
};

// Some consecutive queries, and the keys that any of them sees.
struct QueryTile {
  Range rows;
  int64_t position;  // This is the first query's.
  Range keys;
};

std::vector<QueryTile> query_tiles(int64_t queries, int64_t heads, const CachePages& cache,
                                   const AttentionShape& shape) {
  constexpr int64_t kMostQueries = 512;  // A tile multiplies by the keys after its first query too.
  const int64_t start = cache.length() - queries;
  const int64_t fitting = kMostScores / (heads * (cache.length() - shape.first_seen(start)));
  std::vector<QueryTile> tiles;
  for (const Range rows : cut(queries, std::clamp<int64_t>(fitting, 1, kMostQueries))) {
    const int64_t first = shape.first_seen(start + rows.first);
    tiles.push_back({rows, start + rows.first, {first, start + rows.end() - first}});
  }
  return tiles;
}

// A cache's keys or values for the given positions, without gaps.
struct HeadRows {
  Range positions;
  Temporary<float> rows;

  DeviceProduct::Operand operand(Range some, bool transposed) const {
    const Matrix all = rows.matrix();
    return {any_rows(all.with_rows({some.first - positions.first, some.count})), transposed,
            positions.count * all.cols};
  }
};

// The heads that share their keys lie together, so they make one matrix of a batched product.
PerHead<float> by_key_head(Matrix rows, int64_t key_heads) {
  return {rows.with_rows({0, rows.rows / key_heads}), rows.rows / key_heads * rows.cols};
}

// Gives scale x query . key as [head and query][key].
Temporary<float> score_keys(ConstMatrix queries, float scale, const HeadRows& keys, int64_t key_heads, Range seen) {
  const int64_t size = keys.rows.matrix().cols;
  const Temporary<float> by_head(queries.cols / size * queries.rows, size);
  for_each(queries.rows, queries.cols,
           [=, in = view(queries), out = by_head.view()] __device__(int64_t row, int64_t col) {
             out((col / size * in.rows) + row, col % size) = in(row, col) * scale;
           });
  Temporary<float> scores(by_head.matrix().rows, seen.count);
  const PerHead<float> groups = by_key_head(by_head.matrix(), key_heads);
  cuda::multiply({.first = {any_rows(groups.first), false, groups.step},
                  .second = keys.operand(seen, true),
                  .out = by_key_head(scores.matrix(), key_heads),
                  .count = key_heads});
  return scores;
}

// `scores` is [head and query][key], for the given rows of the queries.
void take_softmax(Matrix scores, Range rows, std::span<const Place> own_places, const AttentionShape& shape) {
  const Temporary<Place> places(own_places);
  const Temporary<float> sinks(shape.sinks);
  const Temporary<float> slopes(shape.slopes);
  const Sight sight{shape.window, shape.chunk, view(shape.chosen.with_rows(rows))};
  const float cap = shape.cap;
  for_each_team(shape.heads, rows.count, scores.cols,
                [=, scores = view(scores), places = places.view(), sinks = sinks.view(),
                 slopes = slopes.view()] __device__(Team team, int64_t head, int64_t query) {
                  const int64_t row = (head * rows.count) + query;
                  const int64_t position = places[query].position;
                  const int64_t first_key = places[query].first_key;
                  const int64_t first = sight.first_seen(position);
                  const bool chooses = sight.chooses(position);
                  const float sink = sinks.empty() ? -INFINITY : sinks[head];
                  const float top = largest_of(team, scores.cols, sink, [&](int64_t col) {
                    const int64_t key = first_key + col;
                    float& score = scores(row, col);
                    if (cap != 0) score = tanhf(score / cap) * cap;
                    if (!slopes.empty()) score -= static_cast<float>(position - key) * slopes[head];
                    if (key < first || key > position || (chooses && !sight.keeps(query, key))) score = -INFINITY;
                    return score;
                  });
                  const float total = expf(sink - top) + sum_of(team, scores.cols, [&](int64_t col) {
                                        return scores(row, col) = expf(scores(row, col) - top);
                                      });
                  team.for_each(scores.cols, [&](int64_t col) { scores(row, col) /= total; });
                });
}

void attend(ConstMatrix queries, const CachePages& cache, const AttentionShape& shape, Matrix out) {
  if (queries.rows == 0) return;
  const int64_t key_heads = cache.shape().heads;
  const int64_t size = cache.shape().value_size;
  const std::vector<QueryTile> tiles = query_tiles(queries.rows, shape.heads, cache, shape);
  const Range seen{tiles[0].keys.first, cache.length() - tiles[0].keys.first};
  const PageTable table(cache, seen);
  const HeadRows keys{seen, read_pages(cache, table, seen, false)};
  const HeadRows values{seen, read_pages(cache, table, seen, true)};
  for (const QueryTile& tile : tiles) {
    const Temporary<float> scores = score_keys(queries.with_rows(tile.rows), shape.scale, keys, key_heads, tile.keys);
    std::vector<Place> places(tile.rows.count);
    for (int64_t query = 0; query < tile.rows.count; ++query) places[query] = {tile.position + query, tile.keys.first};
    take_softmax(scores.matrix(), tile.rows, places, shape);
    const Temporary<float> mixed(shape.heads * tile.rows.count, size);
    const PerHead<float> weights = by_key_head(scores.matrix(), key_heads);
    cuda::multiply({.first = {any_rows(weights.first), false, weights.step},
                    .second = values.operand(tile.keys, false),
                    .out = by_key_head(mixed.matrix(), key_heads),
                    .count = key_heads});
    for_each(tile.rows.count, out.cols,
             [=, mixed = mixed.view(), out = view(out.with_rows(tile.rows))] __device__(int64_t row, int64_t col) {
               out(row, col) = mixed((col / size * out.rows) + row, col % size);
             });
  }
}

void attend_some_last_tokens(ConstMatrix queries, std::span<const CachePages* const> caches, Range rows,
                             int64_t longest, const AttentionShape& shape, Matrix out) {
  const CacheShape sizes = caches[0]->shape();
  const int64_t sharing = shape.heads / sizes.heads;
  const float scale = shape.scale;
  const PageTable table(caches, [&](int64_t length) { return shape.first_seen(length - 1); });
  const Temporary<float> scores(shape.heads * rows.count, longest);
  // The heads of one sequence run together, so those that share their keys find them in the GPU's cache.
  for_each(rows.count * shape.heads, longest,
           [=, heads = shape.heads, pages = table.view(), queries = view(queries), scores = scores.view()] __device__(
               int64_t row, int64_t col) {
             const int64_t query = row / heads;
             const int64_t head = row % heads;
             const Range seen = pages.caches[query].positions;
             float sum = 0;
             if (col < seen.count) {
               const View<float> key = pages.rest_of_page(query, false, seen.first + col, head / sharing);
               for (int64_t channel = 0; channel < sizes.key_size; ++channel)
                 sum = fmaf(queries(query, (head * sizes.key_size) + channel), key[channel], sum);
             }
             scores((head * rows.count) + query, col) = sum * scale;
           });
  std::vector<Place> places;
  for (const CachePages* cache : caches) places.push_back({cache->length() - 1, shape.first_seen(cache->length() - 1)});
  take_softmax(scores.matrix(), rows, places, shape);
  for_each(rows.count, out.cols,
           [=, pages = table.view(), scores = scores.view(), out = view(out)] __device__(int64_t query, int64_t col) {
             const int64_t head = col / sizes.value_size;
             const int64_t key_head = head / sharing;
             const int64_t channel = col % sizes.value_size;
             const int64_t row = (head * rows.count) + query;
             const Range seen = pages.caches[query].positions;
             float sum = 0;
             for (int64_t done = 0; done < seen.count;) {
               const View<float> values = pages.rest_of_page(query, true, seen.first + done, key_head);
               const int64_t count = lesser(values.rows, seen.count - done);
               for (int64_t token = 0; token < count; ++token)
                 sum = fmaf(scores(row, done + token), values(token, channel), sum);
               done += count;
             }
             out(query, col) = sum;
           });
}

void attend_last_tokens(ConstMatrix queries, std::span<const CachePages* const> caches, const AttentionShape& shape,
                        Matrix out) {
  int64_t longest = 0;
  for (const CachePages* cache : caches)
    longest = std::max(longest, cache->length() - shape.first_seen(cache->length() - 1));
  for (const Range rows : cut(queries.rows, std::max<int64_t>(kMostScores / (shape.heads * longest), 1))) {
    attend_some_last_tokens(queries.with_rows(rows), caches.subspan(rows.first, rows.count), rows, longest, shape,
                            out.with_rows(rows));
  }
}

// Unsigned integers then have the order of the floats.
__device__ uint32_t ordered_bits(float value) {
  const uint32_t bits = __float_as_uint(value);
  return bits >> 31 != 0 ? ~bits : bits | 0x8000'0000U;
}

// The lowest score that is kept is found bit by bit. Of two equal scores, the later key's wins.
void keep_top_keys(MatrixOf<uint32_t> scores, const QueryTile& tile, const AttentionShape& shape, Matrix chosen) {
  const Sight sight{shape.window, shape.chunk, view(ConstMatrix(chosen))};
  for_each_team(
      scores.rows, 1, scores.cols,
      [=, scores = view(scores), chosen = view(chosen)] __device__(Team team, int64_t query, int64_t /*col*/) {
        const int64_t position = tile.position + query;
        if (!sight.chooses(position)) return;
        const int64_t first = sight.first_seen(position);
        const auto score = [&](int64_t key) { return scores(query, key - tile.keys.first); };
        const auto count_from = [&](uint64_t least) {
          return sum_of(team, position + 1 - first, [&](int64_t i) { return score(first + i) >= least ? 1 : 0; });
        };
        uint64_t lowest = 0;
        for (uint64_t bit = uint64_t{1} << 31; bit > 0; bit /= 2) {
          if (count_from(lowest + bit) >= chosen.cols) lowest += bit;
        }
        const int64_t above = count_from(lowest + 1);
        team.for_each(1, [&](int64_t /*index*/) {
          int64_t ties = chosen.cols - above;
          for (int64_t key = position, left = chosen.cols; left > 0; --key) {
            if (score(key) > lowest || (score(key) == lowest && ties-- > 0)) {
              chosen(query, --left) = static_cast<float>(key);
            }
          }
        });
      });
}

void choose_keys(ConstMatrix queries, ConstMatrix weights, const CachePages& cache, const AttentionShape& shape,
                 Matrix chosen) {
  if (queries.rows == 0) return;
  const std::vector<QueryTile> tiles = query_tiles(queries.rows, weights.cols, cache, shape);
  const Range seen{tiles[0].keys.first, cache.length() - tiles[0].keys.first};
  const HeadRows keys{seen, read_pages(cache, PageTable(cache, seen), seen, false)};
  for (const QueryTile& tile : tiles) {
    const Temporary<float> products = score_keys(queries.with_rows(tile.rows), 1, keys, 1, tile.keys);
    const Temporary<uint32_t> scores(tile.rows.count, tile.keys.count);
    for_each(tile.rows.count, tile.keys.count,
             [products = products.view(), weights = view(weights.with_rows(tile.rows)),
              scores = scores.view()] __device__(int64_t query, int64_t key) {
               float sum = 0;
               for (int64_t head = 0; head < weights.cols; ++head) {
                 sum = fmaf(weights(query, head), fmaxf(products((head * weights.rows) + query, key), 0), sum);
               }
               scores(query, key) = ordered_bits(sum);
             });
    keep_top_keys(scores.matrix(), tile, shape, chosen.with_rows(tile.rows));
  }
}

}  // namespace

void add_attention_kernels(DeviceKernels& table) {
  table.store_in_pages = store_in_pages;
  table.attend = attend;
  table.attend_last_tokens = attend_last_tokens;
  table.choose_keys = choose_keys;
}

}  // namespace tare::cuda
