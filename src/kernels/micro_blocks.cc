// Rounding for NVFP4, the MX formats and per-tensor FP8. See rounding_paths.h.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/rounding_paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/micro_blocks.cc"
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

HWY_INLINE Vec load(const float* at) { return hn::Load(kFloats, at); }
HWY_INLINE void store(Vec values, float* at) { hn::Store(values, kFloats, at); }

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

void block_peaks(const Values& values, int block, PerBlock& peaks) {
  fold_blocks(values, block, [](Vec a, Vec b) HWY_ATTR { return hn::Max(hn::Abs(a), hn::Abs(b)); }, peaks);
}

constexpr int kMantissaBits = 23;

HWY_INLINE IntVec plain_exponents(const Format& format, Vec peaks) {
  if (format.rule != ScaleRule::kCompressedTensors) {
    const IntVec exact = hn::BitCast(kInts, hn::Div(peaks, splat(format.element.largest)));
    return hn::ShiftRight<kMantissaBits>(hn::Add(exact, hn::Set(kInts, (1 << kMantissaBits) - 1)));
  }
  const IntVec rounded = hn::Add(hn::BitCast(kInts, peaks), hn::Set(kInts, 1 << (kMantissaBits - 2)));
  const IntVec top = hn::Set(kInts, std::ilogb(format.element.largest));
  return hn::Max(hn::Sub(hn::ShiftRight<kMantissaBits>(rounded), top), hn::Zero(kInts));
}

HWY_INLINE Vec power_of_two(IntVec exponents) {
  const IntVec smallest = hn::Set(kInts, 1 << (kMantissaBits - 1));  // 2^-127 is subnormal.
  return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<kMantissaBits>(exponents), smallest));
}

void plain_scale_codes(const Values& values, const WeightRounding& rounding, uint8_t* codes) {
  const Format& format = rounding.format;
  const Grid grid(kE4M3);
  const Vec unit = splat(format.element.largest * static_cast<float>(rounding.tensor_scale));
  const Vec global = splat(static_cast<float>(1 / rounding.tensor_scale));
  PerBlock peaks;
  block_peaks(values, format.block, peaks);
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
    const Vec peak = load(&peaks[b]);
    if (format.scale == DType::kF8E8M0) {
      store_codes(plain_exponents(format, peak), codes + b);
    } else if (format.rule == ScaleRule::kCompressedTensors) {
      const Vec step = in_type(rounding.arithmetic, hn::Div(peak, splat(format.element.largest)));
      const Vec scale = grid.round_magnitude(hn::Mul(global, step));
      store_codes(grid.encode(hn::IfThenElse(hn::Eq(scale, splat(0)), splat(0.125), scale)), codes + b);
    } else {
      const Vec exact = hn::Div(peak, unit);
      const Vec usable = hn::IfThenElse(hn::Eq(exact, splat(0)), splat(1), hn::Max(exact, splat(grid.smallest())));
      store_codes(grid.encode(usable), codes + b);
    }
  }
}

// Finds each block's step, which is its scale times the multiplier.
void block_steps(const Format& format, const uint8_t* scale_codes, double multiplier, PerBlock& steps) {
  steps[0] = static_cast<float>(multiplier);
  if (format.block == 0) return;
  const Grid grid(kE4M3);
  const bool divides = format.rule == ScaleRule::kCompressedTensors;
  const Vec factor = splat(static_cast<float>(divides ? 1 / multiplier : multiplier));
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
    const IntVec code = load_codes(scale_codes + b);
    const Vec scale = format.scale == DType::kF8E8M0 ? power_of_two(code) : grid.decode(code);
    store(divides ? hn::Div(scale, factor) : hn::Mul(scale, factor), &steps[b]);
  }
}

// Errors are in units of the tensor scale. Where their powers overflow or vanish, the first candidate is kept.
void block_errors(const Values& magnitudes, const Format& format, const uint8_t* scale_codes, PerBlock& errors) {
  const Grid grid(format.element);
  PerBlock steps;
  PerBlock inverses;
  block_steps(format, scale_codes, 1, steps);
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) store(hn::Div(splat(1), load(&steps[b])), &inverses[b]);
  Values squares;
  const bool fourth = searches_by_fourth_powers(format);
  const auto square_error = [&](int64_t i, Vec step, Vec inverse) HWY_ATTR {
    const Vec magnitude = load(&magnitudes[i]);
    const Vec error = hn::Sub(hn::Mul(grid.round_magnitude(hn::Mul(magnitude, inverse)), step), magnitude);
    const Vec square = hn::Mul(error, error);
    store(fourth ? hn::Mul(square, square) : square, &squares[i]);
  };
  for_each_in_blocks(format.block, square_error, steps, inverses);
  fold_blocks(squares, format.block, [](Vec a, Vec b) HWY_ATTR { return hn::Add(a, b); }, errors);
}

// The best E4M3 scale lies from 2 codes below the plain one to 6 above, and the best power of two beside it.
void candidate_codes(const Format& format, const uint8_t* plain, int64_t candidate, uint8_t* codes) {
  constexpr std::array<int, micro_blocks::kE4M3Candidates> kOffsets{0, -1, 1, -2, 2, 3, 4, 5, 6};
  const bool exponents = format.scale == DType::kF8E8M0;
  const IntVec least = hn::Set(kInts, exponents ? 0 : 1);
  const IntVec most = hn::Set(kInts, exponents ? 0xFE : Grid(kE4M3).largest_code());
  for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
    store_codes(hn::Clamp(hn::Add(load_codes(plain + b), hn::Set(kInts, kOffsets[candidate])), least, most), codes + b);
  }
}

// `best` starts as the plain codes.
void search_scale_codes(const Values& values, const WeightRounding& rounding, Codes& best) {
  const Format& format = rounding.format;
  const int64_t blocks = kChunk / format.block;
  Aligned<uint8_t, kMaxBlocks> plain;
  std::copy_n(best.begin(), blocks, plain.begin());
  candidate_codes(format, plain.data(), rounding.candidates.first, best.data());
  if (rounding.candidates.count == 1) return;

  Values magnitudes;
  const Vec inverse = splat(static_cast<float>(1 / rounding.tensor_scale));
  for (int64_t i = 0; i < kChunk; i += lanes()) store(hn::Mul(hn::Abs(load(&values[i])), inverse), &magnitudes[i]);
  Aligned<uint8_t, kMaxBlocks> tried;
  PerBlock least;
  PerBlock errors;
  block_errors(magnitudes, format, best.data(), least);
  for (int64_t candidate = rounding.candidates.first + 1; candidate < rounding.candidates.end(); ++candidate) {
    candidate_codes(format, plain.data(), candidate, tried.data());
    block_errors(magnitudes, format, tried.data(), errors);
    for (int64_t b = 0; b < blocks; b += lanes()) {
      const auto better = hn::RebindMask(kInts, hn::Lt(load(&errors[b]), load(&least[b])));
      store_codes(hn::IfThenElse(better, load_codes(&tried[b]), load_codes(&best[b])), &best[b]);
      store(hn::Min(load(&errors[b]), load(&least[b])), &least[b]);
    }
  }
}

// ModelOpt's MXFP4 rounds ties towards zero, and gives zero the sign bit. Making the mantissa odd, downwards, does the
// first and moves no other value across a tie.
HWY_INLINE Vec with_ties_down(Vec value) {
  const IntVec one = hn::Set(kInts, 1);
  const IntVec below = hn::Or(hn::Sub(hn::Max(hn::BitCast(kInts, hn::Abs(value)), one), one), one);
  return hn::Or(hn::BitCast(kFloats, below), hn::IfThenElseZero(hn::Le(value, splat(0)), splat(-0.0F)));
}

// It sums kMaxLanes interleaved columns at any vector width, so the order of additions is the same on every target.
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
template <bool kTiesDown>
void encode_elements(Values& values, const WeightRounding& rounding, const PerBlock& steps, FloatRows next,
                     Codes& codes, Values& errors) {
  const int64_t next_step = next.rows * dtype_bytes(next.dtype);
  const Grid grid(rounding.format.element);
  const Vec inverse = splat(static_cast<float>(1 / rounding.tensor_scale));
  // A global scale is an F32, which widens the division.
  const DType arithmetic = rounding.format.block == 0 ? rounding.arithmetic : DType::kF32;
  const auto encode_vector = [&](int64_t i, Vec step) HWY_ATTR {
    hwy::Prefetch(next.data + (i * next_step));
    const Vec weight = load(&values[i]);
    const Vec quotient = in_type(arithmetic, hn::Div(weight, step));
    store_codes(grid.encode(kTiesDown ? with_ties_down(quotient) : quotient), &codes[i]);
    const Vec error = hn::Sub(hn::Mul(grid.round_magnitude(hn::Abs(quotient)), step), hn::Abs(weight));
    store(hn::Mul(error, inverse), &errors[i]);
    store(hn::Mul(weight, inverse), &values[i]);
  };
  for_each_in_blocks(rounding.format.block, encode_vector, steps);
}

}  // namespace

SquaredSums encode_range(FloatRows weights, const WeightRounding& rounding, Range range, QuantizedTensor& out) {
  const Format& format = rounding.format;
  Values values;
  Values errors;
  Codes codes;
  PerBlock steps;
  const bool ties_down = format == kMxfp4;
  SquaredSums sums;
  for (int64_t first = range.first; first < range.end(); first += kChunk) {
    const int64_t count = std::min(kChunk, range.end() - first);
    fill(weights.dtype, weights.at(first), count, values);
    if (format.block > 0) {
      plain_scale_codes(values, rounding, codes.data());
      if (rounding.candidates.end() > 1) search_scale_codes(values, rounding, codes);
      std::memcpy(&out.scales.bytes()[first / format.block], codes.data(), count / format.block);
    }
    block_steps(format, codes.data(), rounding.tensor_scale, steps);
    const FloatRows next{weights.dtype, weights.at(first + count), first + (2 * kChunk) <= weights.size() ? 1 : 0,
                         kChunk};
    (ties_down ? encode_elements<true> : encode_elements<false>)(values, rounding, steps, next, codes, errors);
    if (format.element.in_nibbles()) pack_nibbles(codes.data(), kChunk);
    std::memcpy(&out.codes.bytes()[format.code_bytes(first)], codes.data(), format.code_bytes(count));
    sums += {sum_of_squares(errors), sum_of_squares(values)};
  }
  const double unit = rounding.tensor_scale * rounding.tensor_scale;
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
    if (format.block > 0) {
      std::memcpy(stored.data(), &tensor.scales.bytes()[first / format.block], count / format.block);
    }
    block_steps(format, stored.data(), multiplier, steps);
    std::memcpy(stored.data(), &tensor.codes.bytes()[format.code_bytes(first)], format.code_bytes(count));
    if (format.element.in_nibbles()) unpack_nibbles(stored.data(), kChunk, unpacked.data());
    const Codes& codes = format.element.in_nibbles() ? unpacked : stored;
    const auto decode_vector = [&](int64_t i, Vec step)
                                   HWY_ATTR { store(hn::Mul(grid.decode(load_codes(&codes[i])), step), &values[i]); };
    for_each_in_blocks(format.block, decode_vector, steps);
    narrow(values.data(), count, dtype, out + (first * dtype_bytes(dtype)));
  }
}

void round_micro_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out) {
  const Format& format = rounding.format;
  const Grid grid(format.element);
  Values values;
  PerBlock scales;
  scales[0] = 1;
  for (int64_t first = 0; first < size; first += kChunk) {
    const int64_t count = std::min(kChunk, size - first);
    fill(DType::kF32, reinterpret_cast<const std::byte*>(in + first), count, values);
    if (format.block > 0) {
      block_peaks(values, format.block, scales);
      const Vec unit = splat(format.element.largest * rounding.scale);
      for (int64_t b = 0; b < kChunk / format.block; b += lanes()) {
        // Unlike a stored E4M3 scale, this one may round to zero, and the block with it.
        const Vec peak = load(&scales[b]);
        store(format.scale == DType::kF8E8M0 ? power_of_two(plain_exponents(format, peak))
                                             : Grid(kE4M3).round_magnitude(hn::Div(peak, unit)),
              &scales[b]);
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

HWY_EXPORT(encode_range);
HWY_EXPORT(decode_range);
HWY_EXPORT(round_micro_row);

SquaredSums micro_blocks::encode(FloatRows weights, const WeightRounding& rounding, Range values,
                                 QuantizedTensor& out) {
  return HWY_DYNAMIC_DISPATCH(encode_range)(weights, rounding, values, out);
}

void micro_blocks::decode(const QuantizedTensor& tensor, float multiplier, Range values, DType dtype, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(decode_range)(tensor, multiplier, values, dtype, out);
}

void micro_blocks::round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier,
                             float* out) {
  HWY_DYNAMIC_DISPATCH(round_micro_row)(in, size, rounding, multiplier, out);
}

}  // namespace tare
#endif
