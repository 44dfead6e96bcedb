// Rounding for formats whose blocks have float scales: groups, rows and tiles. See rounding_paths.h.
#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/rounding_paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

// Every lane holds the block's scale and zero point.
struct Mapping {
  Vec step;
  Vec zero;
};

struct Extremes {
  Vec low;
  Vec high;
};

// Holds one tile's values without gaps, padded with zeros to a whole vector. Each thread has its own.
struct Workspace {
  Buffer values;
  Buffer codes;
};

Workspace& workspace() {
  thread_local Workspace memory;
  return memory;
}

HWY_INLINE Vec load(const float* at) { return hn::LoadU(kFloats, at); }

HWY_INLINE Extremes extremes(const float* values, int64_t count) {
  Vec low = load(values);
  Vec high = low;
  for (int64_t i = lanes(); i < count; i += lanes()) {
    low = hn::Min(low, load(values + i));
    high = hn::Max(high, load(values + i));
  }
  return {hn::MinOfLanes(kFloats, low), hn::MaxOfLanes(kFloats, high)};
}

// Rounds a scale to its stored type, and keeps it from becoming 0 or infinite.
HWY_INLINE Vec usable_step(Vec step, DType dtype) {
  const bool half = dtype == DType::kF16;
  const float most = half ? 65504 : 0x1p127F;
  return in_type(dtype, hn::Clamp(step, splat(half ? 0x1p-24F : 0x1p-100F), splat(most)));
}

// Returns the scale that the rule's tool gives a block of zeros.
float step_for_zeros(const Format& format) {
  if (format.rule != ScaleRule::kCompressedTensors) return 1;
  if (format.scale == DType::kF32) return 0x1p-23F;
  return format.scale == DType::kF16 ? 0x1p-10F : 0x1p-7F;
}

HWY_INLINE Mapping span_range(const Format& format, Extremes range, DType arithmetic) {
  const Vec lowest = splat(-format.element.largest - 1);
  const Vec highest = splat(format.element.largest);
  Vec width = in_type(arithmetic, hn::Sub(range.high, range.low));
  if (format.rule == ScaleRule::kAwq) width = hn::Max(width, splat(1e-5F));
  const Vec exact = hn::Div(width, hn::Sub(highest, lowest));
  const Vec step =
      usable_step(hn::IfThenElse(hn::Eq(width, splat(0)), splat(step_for_zeros(format)), exact), format.scale);
  const Vec zero = in_type(arithmetic, hn::Sub(lowest, in_type(arithmetic, hn::Div(range.low, step))));
  return {step, hn::Round(hn::Clamp(zero, lowest, highest))};
}

HWY_INLINE Mapping symmetric(const Format& format, Vec step) {
  return {usable_step(hn::IfThenElse(hn::Eq(step, splat(0)), splat(step_for_zeros(format)), step), format.scale),
          splat(0)};
}

// Rounds up to a power of two. Adding a whole mantissa carries into the exponent unless the mantissa is 0.
HWY_INLINE Vec power_of_two_above(Vec step) {
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const auto mantissa = hn::Set(words, 0x007F'FFFFU);
  return hn::BitCast(kFloats, hn::AndNot(mantissa, hn::Add(hn::BitCast(words, step), mantissa)));
}

HWY_INLINE Mapping candidate_mapping(const Format& format, Extremes range, int64_t candidate, DType arithmetic) {
  const Element& element = format.element;
  const auto index = static_cast<float>(candidate);
  const float clip_step = element.tuning.clip_step;
  if (format.rule != ScaleRule::kAwq || candidate > 0) {
    range = {hn::Min(range.low, splat(0)), hn::Max(range.high, splat(0))};
  }
  if (format.zero_point) {
    const auto shrunk = [&](Vec end, int64_t steps) HWY_ATTR {
      return hn::Mul(end, splat(1 - (1.6F * clip_step * static_cast<float>(steps))));
    };
    return span_range(format, {shrunk(range.low, candidate / 4), shrunk(range.high, candidate % 4)}, arithmetic);
  }
  if (element.integer && candidate > 0) {
    const Vec fitting =
        hn::Max(hn::Div(range.high, splat(element.largest)), hn::Div(range.low, splat(-element.largest - 1)));
    return symmetric(format, hn::Mul(fitting, splat(1 - (clip_step * (index - 1)))));
  }
  const float top = element.largest + (element.integer && format.rule != ScaleRule::kModelOpt ? 0.5F : 0);
  const Vec plain = hn::Div(hn::Max(hn::Neg(range.low), range.high), splat(top));
  if (format.power_of_two) return symmetric(format, power_of_two_above(plain));
  // A float grid looks the same every octave, so one octave holds every choice that clips nothing.
  return symmetric(format, hn::Mul(plain, splat(1 + (index / 8))));
}

template <class AnyLevels>
HWY_INLINE Mapping search(const AnyLevels& levels, const WeightRounding& rounding, const float* values, int64_t count) {
  const Extremes range = extremes(values, count);
  Mapping best = candidate_mapping(rounding.format, range, rounding.candidates.first, rounding.arithmetic);
  if (rounding.candidates.count == 1) return best;
  // Errors are measured in units of the first candidate's step, where the powers can neither overflow nor vanish.
  const Vec unit = hn::Div(splat(1), best.step);
  const bool fourth = searches_by_fourth_powers(rounding.format);
  const auto half_power = [fourth](Vec value) HWY_ATTR { return fourth ? hn::Mul(value, value) : value; };
  float least = std::numeric_limits<float>::infinity();
  for (int64_t candidate = rounding.candidates.first; candidate < rounding.candidates.end(); ++candidate) {
    const Mapping tried = candidate_mapping(rounding.format, range, candidate, rounding.arithmetic);
    const Vec inverse = hn::Div(splat(1), tried.step);
    Vec squares = splat(0);
    for (int64_t i = 0; i < count; i += lanes()) {
      const Vec quotient = hn::Mul(load(values + i), inverse);
      const Vec error = half_power(hn::Sub(hn::Sub(levels.nearest(quotient, tried.zero), tried.zero), quotient));
      squares = hn::MulAdd(error, error, squares);
    }
    const Vec ratio = half_power(hn::Mul(tried.step, unit));
    const float error = hn::ReduceSum(kFloats, hn::Mul(squares, hn::Mul(ratio, ratio)));
    if (error < least) {
      least = error;
      best = tried;
    }
  }
  return best;
}

template <class AnyLevels>
HWY_INLINE SquaredSums encode_values(const AnyLevels& levels, Mapping mapping, const float* values, int64_t count,
                                     uint8_t* codes) {
  Vec errors = splat(0);
  Vec weights = splat(0);
  for (int64_t i = 0; i < count; i += lanes()) {
    const Vec quotient = levels.quotient(load(values + i), mapping.step);
    const Vec level = levels.nearest(quotient, mapping.zero);
    store_codes(levels.code(quotient, level), codes + i);
    const Vec error = hn::Sub(hn::Mul(hn::Sub(level, mapping.zero), mapping.step), load(values + i));
    errors = hn::MulAdd(error, error, errors);
    weights = hn::MulAdd(load(values + i), load(values + i), weights);
  }
  return {hn::ReduceSum(kFloats, errors), hn::ReduceSum(kFloats, weights)};
}

template <bool kInteger>
SquaredSums encode_as(FloatRows weights, const WeightRounding& rounding, Range tiles, QuantizedTensor& out) {
  const Format& format = rounding.format;
  const Levels<kInteger> levels(format, rounding.arithmetic);
  const int64_t width = format.block_cols(weights.cols);
  const int64_t across = divide_up(weights.cols, width);
  const int64_t room = round_up(format.block_rows * width, kNibbleRun);
  auto* values = workspace().values.array<float>(room);
  auto* codes = workspace().codes.array<uint8_t>(room);
  const int64_t element = dtype_bytes(weights.dtype);
  const int64_t scale_bytes = dtype_bytes(format.scale);
  SquaredSums sums;
  for (int64_t tile = tiles.first; tile < tiles.end(); ++tile) {
    const int64_t first_row = tile / across * format.block_rows;
    const int64_t first_col = tile % across * width;
    const int64_t first = (first_row * weights.cols) + first_col;
    const int64_t rows = std::min<int64_t>(format.block_rows, weights.rows - first_row);
    const int64_t cols = std::min(width, weights.cols - first_col);
    for (int64_t row = 0; row < rows; ++row) {
      widen(weights.dtype, weights.data + ((first + (row * weights.cols)) * element), cols, values + (row * cols));
    }
    const int64_t count = round_up(rows * cols, kMaxLanes);
    std::fill(values + (rows * cols), values + count, 0.0F);

    Mapping mapping{splat(static_cast<float>(rounding.tensor_scale)), splat(0)};
    if (format.block != 0) {
      mapping = search(levels, rounding, values, count);
      const float step = hn::GetLane(mapping.step);
      narrow(&step, 1, format.scale, &out.scales.bytes()[tile * scale_bytes]);
    }
    if (format.zero_point) {
      out.zeros.bytes()[tile] = static_cast<std::byte>(static_cast<int>(hn::GetLane(mapping.zero)));
    }
    sums += encode_values(levels, mapping, values, count, codes);
    if (format.element.in_nibbles()) pack_nibbles(codes, count);
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(&out.codes.bytes()[format.code_bytes(first + (row * weights.cols))],
                  codes + format.code_bytes(row * cols), format.code_bytes(cols));
    }
  }
  return sums;
}

template <class AnyLevels>
void decode_as(const QuantizedTensor& tensor, int64_t row, const float* scales, float multiplier, DType dtype,
               std::byte* out) {
  const Format& format = tensor.format;
  const AnyLevels levels(format, DType::kF32);
  const int64_t room = round_up(tensor.cols, kNibbleRun);
  auto* values = workspace().values.array<float>(room);
  auto* stored = workspace().codes.array<uint8_t>(2 * room);
  uint8_t* codes = format.element.in_nibbles() ? stored + room : stored;
  std::memcpy(stored, &tensor.codes.bytes()[format.code_bytes(row * tensor.cols)], format.code_bytes(tensor.cols));
  if (format.element.in_nibbles()) unpack_nibbles(stored, room, codes);
  for (int64_t i = 0; i < tensor.cols; i += lanes()) {
    hn::StoreU(levels.level(load_codes(codes + i)), kFloats, values + i);
  }

  const int64_t first = row / format.block_rows * format.blocks_across(tensor.cols);
  const auto* minima = reinterpret_cast<const float*>(tensor.minima.bytes().data());
  const auto zero = [&](int64_t block) {
    return format.zero_point ? static_cast<float>(static_cast<int8_t>(tensor.zeros.bytes()[first + block]))
                             : format.implied_zero();
  };
  for (size_t col = 0; col < tensor.groups.size(); ++col) {
    values[col] = (values[col] - zero(tensor.groups[col])) * (scales[tensor.groups[col]] * multiplier);
  }
  const int64_t width = format.block_cols(tensor.cols);
  for (int64_t block = 0; tensor.groups.empty() && block * width < tensor.cols; ++block) {
    float* run = values + (block * width);
    const Mapping mapping{splat(scales[block] * multiplier), splat(zero(block))};
    // Adding -0 leaves every value as it is.
    const Vec minimum = splat(format.minimum ? minima[first + block] * multiplier : -0.0F);
    for_each_slot(std::min(width, tensor.cols - (block * width)), [&](auto slot) HWY_ATTR {
      slot.store(hn::MulAdd(hn::Sub(slot.load(run), mapping.zero), mapping.step, minimum), run);
    });
  }
  narrow(values, tensor.cols, dtype, out);
}

template <bool kInteger>
void round_as(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out) {
  const Format& format = rounding.format;
  const Levels<kInteger> levels(format, DType::kF32);
  const int64_t width = format.block_cols(size);
  auto* values = workspace().values.array<float>(round_up(width, kMaxLanes));
  for (int64_t first = 0; first < size; first += width) {
    const int64_t count = std::min(width, size - first);
    std::fill(std::copy_n(in + first, count, values), values + round_up(count, kMaxLanes), 0.0F);
    const bool stored = format.block == 0;
    const Mapping mapping = stored ? Mapping{splat(rounding.scale), splat(static_cast<float>(format.fixed_zero))}
                                   : candidate_mapping(format, extremes(values, count), 0, DType::kF32);
    const Vec unit = stored ? splat(multiplier) : hn::Mul(mapping.step, splat(multiplier));
    for_each_slot(count, [&](auto slot) HWY_ATTR {
      const Vec value = slot.load(values);
      const Vec level = levels.nearest(hn::Div(value, mapping.step), mapping.zero);
      slot.store(keep_nan(value, hn::Mul(hn::Sub(level, mapping.zero), unit)), out + first);
    });
  }
}

}  // namespace

SquaredSums encode_tiles(FloatRows weights, const WeightRounding& rounding, Range tiles, QuantizedTensor& out) {
  return (rounding.format.element.integer ? encode_as<true> : encode_as<false>)(weights, rounding, tiles, out);
}

void decode_tiled_row(const QuantizedTensor& tensor, int64_t row, const float* scales, float multiplier, DType dtype,
                      std::byte* out) {
  with_levels(tensor.format.element,
              [&]<class AnyLevels>() HWY_ATTR { decode_as<AnyLevels>(tensor, row, scales, multiplier, dtype, out); });
}

void round_tiled_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out) {
  (rounding.format.element.integer ? round_as<true> : round_as<false>)(in, size, rounding, multiplier, out);
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(encode_tiles);
HWY_EXPORT(decode_tiled_row);
HWY_EXPORT(round_tiled_row);

// An asymmetric grid tries four positions for each end of its range. Symmetric integers try the plain scale, and ten
// from the one that just fits downwards. Floats try eight over an octave.
int64_t tiles::candidate_count(const Format& format) {
  if (format.power_of_two) return 1;
  if (format.zero_point) return 16;
  return format.element.integer ? 11 : 8;
}

SquaredSums tiles::encode(FloatRows weights, const WeightRounding& rounding, Range tiles, QuantizedTensor& out) {
  return HWY_DYNAMIC_DISPATCH(encode_tiles)(weights, rounding, tiles, out);
}

void tiles::decode_row(const QuantizedTensor& tensor, int64_t row, const float* scales, float multiplier, DType dtype,
                       std::byte* out) {
  HWY_DYNAMIC_DISPATCH(decode_tiled_row)(tensor, row, scales, multiplier, dtype, out);
}

void tiles::round_row(const float* in, int64_t size, const RuntimeRounding& rounding, float multiplier, float* out) {
  HWY_DYNAMIC_DISPATCH(round_tiled_row)(in, size, rounding, multiplier, out);
}

}  // namespace tare
#endif
