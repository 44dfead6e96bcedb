#include "kernels/ggml_blocks.h"

#include <cstring>
#include <limits>

#include "kernels/ggml_scales.h"
#include "kernels/rounding_paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ggml_blocks.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

using ggml_blocks::Extents;

void find_block_extremes(ConstMatrix values, Extents& extents) {
  for (int64_t block = 0; block < kFeedbackRows; block += lanes()) {
    Vec low = splat(0);
    Vec high = hn::LoadU(kFloats, values.data + block);
    for (int64_t i = 0; i < values.rows; ++i) {
      low = hn::Min(low, hn::LoadU(kFloats, values.row(i) + block));
      high = hn::Max(high, hn::LoadU(kFloats, values.row(i) + block));
    }
    hn::StoreU(low, kFloats, &extents.low[block]);
    hn::StoreU(high, kFloats, &extents.high[block]);
  }
}

void fill_candidate_grids(const Format& format, const Extents& __restrict extents, int64_t candidate,
                          RowGrids& __restrict grids) {
  const GgmlScales scales(format);
  const GgmlScales::Clipping clipping = scales.clipping(candidate);
  for (int64_t block = 0; block < kFeedbackRows; ++block) {
    const ScaleAndMinimum grid = scales.candidate(extents.low[block], extents.high[block],
                                                  {extents.scale_units[block], extents.minimum_units[block]}, clipping);
    grids.steps[block] = grid.scale;
    grids.minima[block] = grid.minimum;
  }
}

namespace {

constexpr int64_t kLongestBlock = 32;
constexpr int64_t kTileValues = kLongestBlock * kFeedbackRows;

// Rounds kFeedbackRows blocks at a time.
template <class AnyLevels>
class TileEncoder {
 public:
  TileEncoder(const WeightRounding& rounding, QuantizedTensor& out)
      : rounding_(rounding),
        format_(rounding.format),
        levels_(format_, DType::kF32),
        out_(out),
        columns_{transposed_.data(), format_.block, kFeedbackRows} {}

  SquaredSums encode(FloatRows weights, Range values) {
    widen(weights.dtype, weights.at(values.first), values.count, values_.data());
    std::fill(values_.begin() + values.count, values_.begin() + (format_.block * kFeedbackRows), 0.0F);
    transpose_blocks(values_.data(), columns_);
    find_block_extremes(columns_, extents_);
    const Range blocks{values.first / format_.block, values.count / format_.block};
    if (format_.scale_bits > 0) choose_units(blocks);
    fill_candidate_grids(format_, extents_, rounding_.candidates.first, best_);
    if (rounding_.candidates.count > 1) {
      load_importance(values.first % weights.cols);
      searches_by_fourth_powers(format_) && rounding_.importance.empty() ? search<true>() : search<false>();
    }
    return store(blocks);
  }

 private:
  void transpose_blocks(const float* blocks, Matrix out) const {
    const IntVec starts = hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, format_.block));
    for (int64_t block = 0; block < kFeedbackRows; block += lanes()) {
      for (int64_t i = 0; i < format_.block; ++i)
        hn::Store(hn::GatherIndex(kFloats, blocks + (block * format_.block) + i, starts), kFloats, out.row(i) + block);
    }
  }

  void load_importance(int64_t col) {
    const std::vector<float>& importance = rounding_.importance;
    if (importance.empty()) return importance_.fill(1);
    std::array<float, kTileValues> in_order;
    for (int64_t i = 0; i < format_.block * kFeedbackRows; i += format_.block, col += format_.block) {
      if (col == std::ssize(importance)) col = 0;
      std::copy_n(&importance[col], format_.block, &in_order[i]);
    }
    transpose_blocks(in_order.data(), {importance_.data(), format_.block, kFeedbackRows});
  }

  void choose_units(Range blocks) {
    const GgmlScales scales(format_);
    const int64_t count = kSuperBlock / format_.block;
    for (int64_t first = 0; first < kFeedbackRows; first += count) {
      float low = 0;
      float high = 0;
      float widest = 0;
      for (int64_t block = first; block < first + count; ++block) {
        low = std::min(low, extents_.low[block]);
        high = std::max(high, extents_.high[block]);
        widest = std::max(widest, extents_.high[block] - extents_.low[block]);
      }
      const ScaleAndMinimum units = scales.units(low, high, widest);
      std::fill_n(&extents_.scale_units[first], count, units.scale);
      std::fill_n(&extents_.minimum_units[first], count, units.minimum);
      if (first < blocks.count)
        std::memcpy(&out_.units.bytes()[(blocks.first + first) / count * sizeof(units)], &units, sizeof(units));
    }
  }

  // Errors are in units of the first candidate's step, where their powers can neither overflow nor vanish.
  template <bool kFourth>
  void search() {
    const auto half_power = [](Vec value) HWY_ATTR { return kFourth ? hn::Mul(value, value) : value; };
    const auto at = [](const PerRow& values, int64_t block) HWY_ATTR { return hn::LoadU(kFloats, &values[block]); };
    const PerRow first_steps = best_.steps;
    PerRow least;
    least.fill(std::numeric_limits<float>::infinity());
    RowGrids tried;
    for (int64_t candidate = rounding_.candidates.first; candidate < rounding_.candidates.end(); ++candidate) {
      fill_candidate_grids(format_, extents_, candidate, tried);
      for (int64_t block = 0; block < kFeedbackRows; block += lanes()) {
        const Vec inverse = hn::Div(splat(1), at(tried.steps, block));
        const Vec shift = hn::NegMulAdd(at(tried.minima, block), inverse, splat(format_.implied_zero()));
        const auto add_error = [&](int64_t i, Vec sum) HWY_ATTR {
          const Vec quotient = hn::MulAdd(hn::Load(kFloats, columns_.row(i) + block), inverse, shift);
          const Vec importance = hn::Load(kFloats, &importance_[(i * kFeedbackRows) + block]);
          const Vec error = half_power(hn::Mul(hn::Sub(levels_.nearest(quotient), quotient), importance));
          return hn::MulAdd(error, error, sum);
        };
        Vec even = splat(0);
        Vec odd = splat(0);
        for (int64_t i = 0; i < columns_.rows; i += 2) {
          even = add_error(i, even);
          odd = add_error(i + 1, odd);
        }
        const Vec ratio = half_power(hn::Div(at(tried.steps, block), at(first_steps, block)));
        const Vec error = hn::Mul(hn::Add(even, odd), hn::Mul(ratio, ratio));
        const auto is_better = hn::Lt(error, at(least, block));
        hn::BlendedStore(error, is_better, kFloats, &least[block]);
        hn::BlendedStore(at(tried.steps, block), is_better, kFloats, &best_.steps[block]);
        hn::BlendedStore(at(tried.minima, block), is_better, kFloats, &best_.minima[block]);
      }
    }
  }

  SquaredSums store(Range blocks) {
    const Vec zero = splat(format_.implied_zero());
    Vec errors = splat(0);
    Vec weights = splat(0);
    for (int64_t block = 0, i = 0; block < blocks.count; ++block) {
      const Vec step = splat(best_.steps[block]);
      const Vec minimum = splat(best_.minima[block]);
      for (const int64_t end = i + format_.block; i < end; i += lanes()) {
        const Vec value = hn::Load(kFloats, &values_[i]);
        const Vec quotient = hn::Div(hn::Sub(value, minimum), step);
        const Vec level = levels_.nearest(quotient, zero);
        store_codes(levels_.code(quotient, level), &codes_[i]);
        const Vec error = hn::Sub(hn::MulAdd(hn::Sub(level, zero), step, minimum), value);
        errors = hn::MulAdd(error, error, errors);
        weights = hn::MulAdd(value, value, weights);
      }
    }
    if (format_.element.in_nibbles()) pack_nibbles(codes_.data(), blocks.count * format_.block);
    std::memcpy(&out_.codes.bytes()[format_.code_bytes(blocks.first * format_.block)], codes_.data(),
                format_.code_bytes(blocks.count * format_.block));
    narrow(best_.steps.data(), blocks.count, format_.scale,
           &out_.scales.bytes()[blocks.first * dtype_bytes(format_.scale)]);
    if (format_.minimum)
      narrow(best_.minima.data(), blocks.count, DType::kF32, &out_.minima.bytes()[blocks.first * sizeof(float)]);
    return {hn::ReduceSum(kFloats, errors), hn::ReduceSum(kFloats, weights)};
  }

  alignas(64) std::array<float, kTileValues> values_{};
  alignas(64) std::array<float, kTileValues> transposed_{};
  alignas(64) std::array<float, kTileValues> importance_{};
  alignas(64) std::array<uint8_t, kTileValues> codes_{};
  const WeightRounding& rounding_;
  const Format& format_;
  AnyLevels levels_;
  QuantizedTensor& out_;
  Matrix columns_;
  Extents extents_;
  RowGrids best_;
};

template <class AnyLevels>
SquaredSums encode_blocks_as(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out) {
  TileEncoder<AnyLevels> encoder(rounding, out);
  SquaredSums sums;
  for (const Range tile : cut(values.count, rounding.format.block * kFeedbackRows))
    sums += encoder.encode(weights, {values.first + tile.first, tile.count});
  return sums;
}

}  // namespace

SquaredSums encode_ggml_blocks(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out) {
  return (rounding.format.element.integer ? encode_blocks_as<Levels<true>>
                                          : encode_blocks_as<Iq4Levels>)(weights, rounding, values, out);
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(find_block_extremes);
HWY_EXPORT(fill_candidate_grids);
HWY_EXPORT(encode_ggml_blocks);

void ggml_blocks::find_extremes(ConstMatrix values, Extents& extents) {
  HWY_DYNAMIC_DISPATCH(find_block_extremes)(values, extents);
}

RowGrids ggml_blocks::candidate_grids(const Format& format, const Extents& extents, int64_t candidate) {
  RowGrids grids;
  grids.zeros.fill(format.implied_zero());
  HWY_DYNAMIC_DISPATCH(fill_candidate_grids)(format, extents, candidate, grids);
  return grids;
}

SquaredSums ggml_blocks::encode(FloatRows weights, const WeightRounding& rounding, Range values, QuantizedTensor& out) {
  return HWY_DYNAMIC_DISPATCH(encode_ggml_blocks)(weights, rounding, values, out);
}

}  // namespace tare
#endif
