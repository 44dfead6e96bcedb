// Causal attention on AMX. A task takes 32 queries of one head: it multiplies them by all the keys that they see, takes
// each row's softmax in F32, and multiplies by the values. Each product is summed in four tiles of 16 x 16.
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numbers>

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/attention.h"
#include "kernels/matmul.h"

namespace tare {

#ifdef __x86_64__

#define TARE_AMX [[gnu::target("avx512f,avx512bw,avx512vl,avx512dq,avx512bf16,amx-tile,amx-bf16")]]

namespace {

constexpr int64_t kSide = 32;  // Queries, keys and channels all go in blocks of this many.
constexpr int64_t kLanes = 16;

// A block of a second operand, as AMX reads it: each row holds two of its rows, interleaved, as BF16.
using PairedBlock = std::array<std::array<uint32_t, kSide>, kSide / 2>;

struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};

__mmask16 first_lanes(int64_t count) {
  return static_cast<__mmask16>((1U << std::clamp<int64_t>(count, 0, kLanes)) - 1);
}

// Gives zeros outside the matrix.
TARE_AMX __m512 load_padded(ConstMatrix matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows || col >= matrix.cols) return _mm512_setzero_ps();
  return _mm512_maskz_loadu_ps(first_lanes(matrix.cols - col), matrix.row(row) + col);
}

TARE_AMX __m512i as_bf16(__m512 low, __m512 high) { return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low)); }

// Subtracting one vector from every key changes no softmax. Without the offset that they share, BF16 holds them better.
TARE_AMX void pack_keys(ConstMatrix keys, int64_t first, PairedBlock* blocks) {
  const __m512i pairs = _mm512_mullo_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                                           _mm512_set1_epi32(kSide));
  for (int64_t col = 0; col < keys.cols; col += kSide, ++blocks) {
    __m512 low = _mm512_setzero_ps();
    __m512 high = low;
    for (int64_t row = 0; row < kSide; ++row) {
      low += load_padded(keys, row, col) / float{kSide};
      high += load_padded(keys, row, col + kLanes) / float{kSide};
    }
    for (int64_t key = 0; key < kSide; ++key) {
      const __m512i narrow =
          as_bf16(load_padded(keys, first + key, col) - low, load_padded(keys, first + key, col + kLanes) - high);
      _mm512_i32scatter_epi32(&(*blocks)[0][key], pairs, narrow, sizeof(uint32_t));
    }
  }
}

TARE_AMX void pack_values(ConstMatrix values, int64_t first, PairedBlock* blocks) {
  const __m512i interleaved = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22,
                                               6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t col = 0; col < round_up(values.cols, kSide); col += kLanes) {
    for (int64_t pair = 0; pair < kSide / 2; ++pair) {
      const __m512i both =
          as_bf16(load_padded(values, first + (2 * pair), col), load_padded(values, first + (2 * pair) + 1, col));
      _mm512_storeu_si512(&blocks[col / kSide][pair][col % kSide], _mm512_permutexvar_epi16(interleaved, both));
    }
  }
}

// out = left x right, where `out` is one block. The blocks of `right` lie `step` apart.
TARE_AMX void multiply_blocks(MatrixOf<uint16_t> left, const PairedBlock* right, int64_t step, Matrix out) {
  std::atomic_signal_fence(std::memory_order_seq_cst);  // GCC does not know that loading a tile reads memory.
  constexpr int64_t kPairedBytes = sizeof(PairedBlock::value_type);
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t col = 0; col < left.cols; col += kSide) {
    const uint32_t* block = right[col / kSide * step][0].data();
    _tile_loadd(4, left.data + col, 2 * left.stride);
    _tile_loadd(6, block, kPairedBytes);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, block + kLanes, kPairedBytes);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, left.row(kLanes) + col, 2 * left.stride);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, out.data, 4 * out.stride);
  _tile_stored(1, out.data + kLanes, 4 * out.stride);
  _tile_stored(2, out.row(kLanes), 4 * out.stride);
  _tile_stored(3, out.row(kLanes) + kLanes, 4 * out.stride);
}

// Returns 2^x to within 1e-4, which is well below BF16's rounding. NaN stays NaN.
TARE_AMX __m512 power_of_two(__m512 x) {
  x = _mm512_max_ps(_mm512_set1_ps(-100), x);
  const __m512 fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF);
  __m512 series = _mm512_fmadd_ps(fraction, _mm512_set1_ps(0.07802455F), _mm512_set1_ps(0.22606716F));
  series = _mm512_fmadd_ps(series, fraction, _mm512_set1_ps(0.69583356F));
  return _mm512_scalef_ps(_mm512_fmadd_ps(series, fraction, _mm512_set1_ps(0.99992522F)), x);
}

// Writes `count` weights, which are next to 0 outside the seen keys, and returns their sum. The scores are in bits.
TARE_AMX float softmax_row(float* scores, int64_t count, Range seen, uint16_t* weights) {
  std::fill(scores, scores + seen.first, -INFINITY);
  std::fill(scores + seen.end(), scores + count, -INFINITY);
  __m512 tops = _mm512_set1_ps(-INFINITY);
  for (int64_t key = 0; key < count; key += kSide) {
    tops = _mm512_max_ps(tops, _mm512_max_ps(_mm512_load_ps(scores + key), _mm512_load_ps(scores + key + kLanes)));
  }
  const float top = _mm512_reduce_max_ps(tops);
  __m512 total = _mm512_setzero_ps();
  for (int64_t key = 0; key < count; key += kSide) {
    const __m512 low = power_of_two(_mm512_load_ps(scores + key) - top);
    const __m512 high = power_of_two(_mm512_load_ps(scores + key + kLanes) - top);
    total += low + high;
    _mm512_store_si512(weights + key, as_bf16(low, high));
  }
  return _mm512_reduce_add_ps(total);
}

// One KV head's blocks, each as [block of keys][block of channels].
struct PackedHead {
  PairedBlock* keys;
  PairedBlock* values;
};

TARE_AMX void attend_block(ConstMatrix queries, int64_t position, const PackedHead& head, const AttentionShape& shape,
                           Matrix out) {
  static constexpr TileConfig kConfig;
  thread_local std::array<Buffer, 3> memory;
  const int64_t first = shape.first_seen(position) / kSide;
  const int64_t count = position + kSide - (first * kSide);
  const int64_t depth = round_up(queries.cols, kSide);
  const int64_t stride = round_up(count, 2 * kSide) + kSide;  // Rows then fall into different sets of the cache.
  const MatrixOf<uint16_t> narrow{memory[0].array<uint16_t>(kSide * depth), kSide, depth};
  const MatrixOf<uint16_t> weights{memory[1].array<uint16_t>(kSide * stride), kSide, count, stride};
  const Matrix scores = memory[2].matrix(kSide, stride + kLanes);
  const float scale = shape.scale * std::numbers::log2e_v<float>;
  for (int64_t row = 0; row < kSide; ++row) {
    for (int64_t col = 0; col < depth; col += kSide) {
      _mm512_store_si512(narrow.row(row) + col, as_bf16(load_padded(queries, row, col) * scale,
                                                        load_padded(queries, row, col + kLanes) * scale));
    }
  }
  _tile_loadconfig(&kConfig);
  for (int64_t key = 0; key < count; key += kSide) {
    multiply_blocks(narrow, head.keys + ((first + (key / kSide)) * (depth / kSide)), 1, scores.with_cols({key, kSide}));
  }
  std::array<float, kSide> inverses{};
  for (int64_t row = 0; row < kSide; ++row) {
    const int64_t start = shape.first_seen(position + row);
    inverses[row] = 1 / softmax_row(scores.row(row), count, {start - (first * kSide), position + row + 1 - start},
                                    weights.row(row));
  }
  const int64_t across = divide_up(out.cols, kSide);
  for (int64_t block = 0; block < across; ++block) {
    multiply_blocks(weights, head.values + (first * across) + block, across, scores);
    for (int64_t row = 0; row < out.rows; ++row) {
      for (int64_t col = block * kSide; col < std::min(out.cols, (block + 1) * kSide); col += kLanes) {
        _mm512_mask_storeu_ps(out.row(row) + col, first_lanes(out.cols - col),
                              _mm512_load_ps(scores.row(row) + (col % kSide)) * inverses[row]);
      }
    }
  }
  _tile_release();
}

}  // namespace

bool attend_on_amx(ConstMatrix queries, ConstMatrix keys, ConstMatrix values, const CacheShape& sizes,
                   const AttentionShape& shape, Matrix out) {
  constexpr int64_t kLongest = 8192;  // A task's scores then fit in its core's cache.
  const bool is_plain = shape.cap == 0 && shape.sinks.empty() && shape.slopes.empty() && shape.chosen.cols == 0;
  if (shape.compute != DType::kBf16 || !is_plain || sizes.values_in_keys || queries.rows < kSide ||
      queries.rows > kLongest || device_of(queries.data) != nullptr || !has_amx()) {
    return false;
  }
  const std::vector<Range> blocks = cut(queries.rows, kSide);
  const int64_t count = std::ssize(blocks);
  const int64_t per_key = divide_up(sizes.key_size, kSide);
  const int64_t per_value = divide_up(sizes.value_size, kSide);
  thread_local Buffer memory;
  auto* const packed = memory.array<PairedBlock>(sizes.heads * count * (per_key + per_value));
  const auto packed_head = [&](int64_t head) {
    PairedBlock* own = packed + (head * count * (per_key + per_value));
    return PackedHead{own, own + (count * per_key)};
  };
  parallel_tasks(sizes.heads * count, [&](int64_t task) {
    const int64_t head = task / count;
    const int64_t block = task % count;
    pack_keys(keys.with_cols({head * sizes.key_size, sizes.key_size}), block * kSide,
              packed_head(head).keys + (block * per_key));
    pack_values(values.with_cols({head * sizes.value_size, sizes.value_size}), block * kSide,
                packed_head(head).values + (block * per_value));
  });
  parallel_tasks(shape.heads * count, [&](int64_t task) {
    const int64_t head = task % shape.heads;
    const Range rows = blocks[count - 1 - (task / shape.heads)];  // The last queries see the most keys.
    attend_block(queries.with_rows(rows).with_cols({head * sizes.key_size, sizes.key_size}), rows.first,
                 packed_head(head / (shape.heads / sizes.heads)), shape,
                 out.with_rows(rows).with_cols({head * sizes.value_size, sizes.value_size}));
  });
  return true;
}

#else

bool attend_on_amx(ConstMatrix /*queries*/, ConstMatrix /*keys*/, ConstMatrix /*values*/, const CacheShape& /*sizes*/,
                   const AttentionShape& /*shape*/, Matrix /*out*/) {
  return false;
}

#endif

}  // namespace tare
