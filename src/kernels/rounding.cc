#include "kernels/rounding.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rounding.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/cache_control.h>

#include "kernels/grid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

// Work goes in chunks that stay in the first-level cache. A short chunk is padded with zeros, so no loop has a tail.
constexpr int64_t kChunk = 1024;
constexpr int64_t kMaxBlocks = kChunk / kMaxLanes;

template <class T, int64_t kCount>
struct alignas(64) Aligned : std::array<T, kCount> {};
using Values = Aligned<float, kChunk>;
using PerBlock = Aligned<float, kMaxBlocks>;
using Codes = Aligned<uint8_t, kChunk>;

constexpr hn::Rebind<uint8_t, Floats> kBytes;

HWY_INLINE Vec load(const float* at) { return hn::Load(kFloats, at); }
HWY_INLINE void store(Vec values, float* at) { hn::Store(values, kFloats, at); }
HWY_INLINE IntVec load_codes(const uint8_t* at) { return hn::PromoteTo(kInts, hn::LoadU(kBytes, at)); }
HWY_INLINE void store_codes(IntVec codes, uint8_t* at) {
  hn::StoreU(hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<Floats>(), codes)), kBytes, at);
}

void fill(DType dtype, const std::byte* from, int64_t count, Values& values) {
  widen(dtype, from, count, values.data());
  std::fill(values.begin() + count, values.end(), 0.0F);
}

// Folds neighbours until one value is left per block. The order is that of a balanced tree at any vector width.
template <class Fold>
HWY_INLINE void fold_blocks(const Values& values, int block, const Fold& fold, PerBlock& out) {
  Aligned<float, kChunk / 2> partial;
  const float* from = values.data();
  for (int64_t count = kChunk / 2; count >= kChunk / block; count /= 2) {
    float* to = count == kChunk / block ? out.data() : partial.data();
    for (int64_t i = 0; i < count; i += lanes()) {
      const Vec low = load(from + (2 * i));
      const Vec high = load(from + (2 * i) + lanes());
      store(fold(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low)), to + i);
    }
    from = to;
  }
}

// Calls body(offset, the block's entry in each of the arrays) for each vector of a chunk.
template <class Body, class... Arrays>
HWY_INLINE void for_each_in_blocks(int block, const Body& body, const Arrays&... arrays) {
  const int shift = std::countr_zero(static_cast<unsigned>(block > 0 ? block : kChunk));
  for (int64_t i = 0; i < kChunk; i += lanes()) body(i, splat(arrays[i >> shift])...);
}

// Each block's largest magnitude over the element's, in units of the tensor scale.
void exact_block_scales(const Values& values, const Format& format, float tensor_scale, PerBlock& scales) {
  const auto larger = [](Vec a, Vec b) HWY_ATTR { return hn::Max(hn::Abs(a), hn::Abs(b)); };
  fold_blocks(values, format.block, larger, scales);
  const Vec unit = splat(format.element.largest * tensor_scale);
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) store(hn::Div(load(&scales[b]), unit), &scales[b]);
}

void plain_scale_codes(const Values& values, const WeightRounding& rounding, uint8_t* codes) {
  const Grid grid(rounding.format.scale);
  PerBlock scales;
  exact_block_scales(values, rounding.format, rounding.tensor_scale, scales);
  for (int64_t b = 0; b < kChunk / rounding.format.block; b += lanes()) {
    const Vec exact = load(&scales[b]);
    const Vec usable = hn::IfThenElse(hn::Eq(exact, splat(0)), splat(1), hn::Max(exact, splat(grid.smallest())));
    store_codes(grid.encode(usable), codes + b);
  }
}

// What one unit of the element's grid is worth in each block.
void block_steps(const Format& format, const uint8_t* scale_codes, float multiplier, PerBlock& steps) {
  steps[0] = multiplier;
  if (format.block == 0) return;
  const Grid grid(format.scale);
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
    store(hn::Mul(grid.decode(load_codes(scale_codes + b)), splat(multiplier)), &steps[b]);
  }
}

// In units of the tensor scale, where the squares can neither overflow nor vanish.
void block_errors(const Values& magnitudes, const Format& format, const uint8_t* scale_codes, PerBlock& errors) {
  const Grid grid(format.element);
  PerBlock steps;
  PerBlock inverses;
  block_steps(format, scale_codes, 1, steps);
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) store(hn::Div(splat(1), load(&steps[b])), &inverses[b]);
  Values squares;
  const auto square_error = [&](int64_t i, Vec step, Vec inverse) HWY_ATTR {
    const Vec magnitude = load(&magnitudes[i]);
    const Vec error = hn::Sub(hn::Mul(grid.round_magnitude(hn::Mul(magnitude, inverse)), step), magnitude);
    store(hn::Mul(error, error), &squares[i]);
  };
  for_each_in_blocks(format.block, square_error, steps, inverses);
  fold_blocks(squares, format.block, [](Vec a, Vec b) HWY_ATTR { return hn::Add(a, b); }, errors);
}

void search_scale_codes(const Values& values, const WeightRounding& rounding, Codes& best) {
  const int64_t blocks = kChunk / rounding.format.block;
  const int largest_code = Grid(rounding.format.scale).largest_code();
  Values magnitudes;
  const Vec inverse = splat(1 / rounding.tensor_scale);
  for (int64_t i = 0; i < kChunk; i += lanes()) store(hn::Mul(hn::Abs(load(&values[i])), inverse), &magnitudes[i]);

  Aligned<uint8_t, kMaxBlocks> plain;
  Aligned<uint8_t, kMaxBlocks> tried;
  std::copy_n(best.begin(), blocks, plain.begin());
  PerBlock least;
  PerBlock errors;
  block_errors(magnitudes, rounding.format, plain.data(), least);
  for (int offset = -rounding.codes_below; offset <= rounding.codes_above; ++offset) {
    if (offset == 0) continue;
    for (int64_t b = 0; b < blocks; b += lanes()) {
      const IntVec code = hn::Add(load_codes(&plain[b]), hn::Set(kInts, offset));
      store_codes(hn::Clamp(code, hn::Set(kInts, 1), hn::Set(kInts, largest_code)), &tried[b]);
    }
    block_errors(magnitudes, rounding.format, tried.data(), errors);
    for (int64_t b = 0; b < blocks; b += lanes()) {
      const auto better = hn::RebindMask(kInts, hn::Lt(load(&errors[b]), load(&least[b])));
      store_codes(hn::IfThenElse(better, load_codes(&tried[b]), load_codes(&best[b])), &best[b]);
      store(hn::Min(load(&errors[b]), load(&least[b])), &least[b]);
    }
  }
}

// Sums of kMaxLanes interleaved columns, which narrower vectors fill in turn: the same order on every target.
HWY_INLINE float sum_of_squares(const Values& values) {
  Aligned<float, kMaxLanes> columns;
  for (int64_t column = 0; column < kMaxLanes; column += lanes()) {
    const auto square = [&](int64_t i) HWY_ATTR { return hn::Mul(load(&values[i]), load(&values[i])); };
    Vec sum = splat(0);
    for (int64_t i = column; i < kChunk; i += 2 * kMaxLanes) {
      sum = hn::Add(sum, hn::Add(square(i), square(i + kMaxLanes)));
    }
    store(sum, &columns[column]);
  }
  for (int64_t half = kMaxLanes / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) columns[i] += columns[i + half];
  }
  return columns[0];
}

// Leaves the weights and their errors in units of the tensor scale. Meanwhile it fetches `next`, the following chunk,
// whose loads would otherwise all stall together.
void encode_elements(Values& values, const WeightRounding& rounding, const PerBlock& steps, FloatRows next,
                     Codes& codes, Values& errors) {
  const int64_t next_step = next.rows * dtype_bytes(next.dtype);
  const Grid grid(rounding.format.element);
  const Vec inverse = splat(1 / rounding.tensor_scale);
  const auto encode_vector = [&](int64_t i, Vec step) HWY_ATTR {
    hwy::Prefetch(next.data + (i * next_step));
    const Vec weight = load(&values[i]);
    const Vec quotient = hn::Div(weight, step);
    store_codes(grid.encode(quotient), &codes[i]);
    const Vec error = hn::Sub(hn::Mul(grid.round_magnitude(hn::Abs(quotient)), step), hn::Abs(weight));
    store(hn::Mul(error, inverse), &errors[i]);
    store(hn::Mul(weight, inverse), &values[i]);
  };
  for_each_in_blocks(rounding.format.block, encode_vector, steps);
}

void pack_nibbles(Codes& codes) {
  const hn::CappedTag<uint16_t, 32> pairs;
  const hn::Rebind<uint8_t, decltype(pairs)> packed;
  for (size_t i = 0; i < kChunk / 2; i += hn::Lanes(pairs)) {
    const auto pair = hn::Load(pairs, reinterpret_cast<const uint16_t*>(codes.data()) + i);
    hn::StoreU(hn::TruncateTo(packed, hn::Or(pair, hn::ShiftRight<4>(pair))), packed, &codes[i]);
  }
}

void unpack_nibbles(const Codes& from, Codes& to) {
  const hn::CappedTag<uint8_t, 64> bytes;
  for (size_t i = 0; i < kChunk / 2; i += hn::Lanes(bytes)) {
    const auto pair = hn::Load(bytes, &from[i]);
    hn::StoreInterleaved2(hn::And(pair, hn::Set(bytes, 15)), hn::ShiftRight<4>(pair), bytes, &to[2 * i]);
  }
}

}  // namespace

SquaredSums encode_range(FloatRows weights, const WeightRounding& rounding, Range range, QuantizedTensor& out) {
  const Format& format = rounding.format;
  Values values;
  Values errors;
  Codes codes;
  PerBlock steps;
  SquaredSums sums;
  for (int64_t first = range.first; first < range.end(); first += kChunk) {
    const int64_t count = std::min(kChunk, range.end() - first);
    fill(weights.dtype, weights.at(first), count, values);
    if (format.block > 0) {
      plain_scale_codes(values, rounding, codes.data());
      if (rounding.codes_below + rounding.codes_above > 0) search_scale_codes(values, rounding, codes);
      std::memcpy(&out.scales.bytes()[format.scale_bytes(first)], codes.data(), format.scale_bytes(count));
    }
    block_steps(format, codes.data(), rounding.tensor_scale, steps);
    const FloatRows next{weights.dtype, weights.at(first + count), first + (2 * kChunk) <= weights.size() ? 1 : 0,
                         kChunk};
    encode_elements(values, rounding, steps, next, codes, errors);
    if (format.element.bits == 4) pack_nibbles(codes);
    std::memcpy(&out.codes.bytes()[format.code_bytes(first)], codes.data(), format.code_bytes(count));
    sums += {sum_of_squares(errors), sum_of_squares(values)};
  }
  const double unit = static_cast<double>(rounding.tensor_scale) * rounding.tensor_scale;
  return {sums.error * unit, sums.weight * unit};
}

void decode_range(const QuantizedTensor& tensor, float multiplier, Range range, DType dtype, std::byte* out) {
  const Format& format = tensor.format;
  const Grid grid(format.element);
  Codes stored{};
  Codes unpacked;
  PerBlock steps;
  Values values;
  for (int64_t first = range.first; first < range.end(); first += kChunk) {
    const int64_t count = std::min(kChunk, range.end() - first);
    std::memcpy(stored.data(), tensor.scales.bytes().data() + format.scale_bytes(first), format.scale_bytes(count));
    block_steps(format, stored.data(), multiplier, steps);
    std::memcpy(stored.data(), &tensor.codes.bytes()[format.code_bytes(first)], format.code_bytes(count));
    if (format.element.bits == 4) unpack_nibbles(stored, unpacked);
    const Codes& codes = format.element.bits == 4 ? unpacked : stored;
    const auto decode_vector = [&](int64_t i, Vec step)
                                   HWY_ATTR { store(hn::Mul(grid.decode(load_codes(&codes[i])), step), &values[i]); };
    for_each_in_blocks(format.block, decode_vector, steps);
    narrow(values.data(), count, dtype, out + (first * dtype_bytes(dtype)));
  }
}

void decode_tiled_row(const TiledCodes& tiled, int64_t row, const float* scales, DType dtype, std::byte* out) {
  const Grid grid(tiled.element);
  const int bits = tiled.element.bits;
  Codes stored{};
  Codes unpacked;
  Values values;
  for (int64_t first = 0; first < tiled.cols; first += kChunk) {
    const int64_t count = std::min(kChunk, tiled.cols - first);
    std::memcpy(stored.data(), tiled.codes + (((row * tiled.cols) + first) * bits / 8), count * bits / 8);
    if (bits == 4) unpack_nibbles(stored, unpacked);
    const Codes& codes = bits == 4 ? unpacked : stored;
    for (int64_t i = 0; i < count; i += lanes()) store(grid.decode(load_codes(&codes[i])), &values[i]);
    for (int64_t tile = first / tiled.tile_cols, i = 0; i < count; ++tile) {
      const int64_t end = std::min(count, ((tile + 1) * tiled.tile_cols) - first);
      float* run = &values[i];
      for_each_slot(end - i,
                    [&](auto slot) HWY_ATTR { slot.store(hn::Mul(slot.load(run), splat(scales[tile])), run); });
      i = end;
    }
    narrow(values.data(), count, dtype, out + (((row * tiled.cols) + first) * dtype_bytes(dtype)));
  }
}

void round_row(const float* in, int64_t size, const StaticRounding& rounding, float multiplier, float* out) {
  const Format& format = rounding.format;
  const Grid grid(format.element);
  Values values;
  PerBlock scales;
  scales[0] = 1;
  for (int64_t first = 0; first < size; first += kChunk) {
    const int64_t count = std::min(kChunk, size - first);
    fill(DType::kF32, reinterpret_cast<const std::byte*>(in + first), count, values);
    if (format.block > 0) {
      // Unlike a stored scale, this one may round to zero, and the block with it.
      exact_block_scales(values, format, rounding.scale, scales);
      const Grid scale_grid(format.scale);
      for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
        store(scale_grid.round_magnitude(load(&scales[b])), &scales[b]);
      }
    }
    const auto round_vector = [&](int64_t i, Vec scale) HWY_ATTR {
      const Vec step = hn::Max(hn::Mul(scale, splat(rounding.scale)), splat(std::numeric_limits<float>::min()));
      store(hn::Mul(grid.round(hn::Div(load(&values[i]), step)), hn::Mul(scale, splat(multiplier))), &values[i]);
    };
    for_each_in_blocks(format.block, round_vector, scales);
    std::copy_n(values.begin(), count, out + first);
  }
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {
namespace {

constexpr int64_t kValuesPerTask = 64 * kKiB;

void expect_whole_blocks(const Format& format, int64_t cols) { expect(format.block == 0 || cols % format.block == 0); }

}  // namespace

HWY_EXPORT(encode_range);
HWY_EXPORT(decode_range);
HWY_EXPORT(decode_tiled_row);
HWY_EXPORT(round_row);

SquaredSums encode(FloatRows weights, const WeightRounding& rounding, QuantizedTensor& out) {
  expect_whole_blocks(rounding.format, weights.cols);
  out.reshape(rounding.format, weights.rows, weights.cols);
  out.tensor_scale = rounding.tensor_scale;
  std::vector<SquaredSums> parts(divide_up(weights.size(), kValuesPerTask));
  parallel_for(weights.size(), kValuesPerTask, [&](int64_t begin, int64_t end) {
    parts[begin / kValuesPerTask] = HWY_DYNAMIC_DISPATCH(encode_range)(weights, rounding, {begin, end - begin}, out);
  });
  SquaredSums sums;
  for (const SquaredSums& part : parts) sums += part;
  return sums;
}

FloatRows decode(const QuantizedTensor& tensor, float multiplier, DType dtype, Buffer& out) {
  const int64_t size = tensor.rows * tensor.cols;
  std::byte* bytes = out.resize(size * dtype_bytes(dtype)).data();
  parallel_for(size, kValuesPerTask, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(decode_range)(tensor, multiplier, {begin, end - begin}, dtype, bytes);
  });
  return {dtype, bytes, tensor.rows, tensor.cols};
}

void decode_tiles(const TiledCodes& tiled, ConstMatrix scales, DType dtype, std::byte* out) {
  parallel_rows(tiled, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(decode_tiled_row)(tiled, row, scales.row(row / tiled.tile_rows), dtype, out);
  });
}

void round_values(ConstMatrix in, const StaticRounding& rounding, float multiplier, Matrix out) {
  expect_whole_blocks(rounding.format, in.cols);
  parallel_rows(in, [&](int64_t row) {
    HWY_DYNAMIC_DISPATCH(round_row)(in.row(row), in.cols, rounding, multiplier, out.row(row));
  });
}

}  // namespace tare
#endif
