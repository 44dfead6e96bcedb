// Each lane holds one output, so a product broadcasts inputs and needs no reduction across lanes. A row's result is the
// same whichever few rows come with it.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/compact_matrix.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/compact_product.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include <hwy/cache_control.h>

#include "kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

using Code = CompactMatrix::Code;
using Panels = CompactMatrix::Panels;

constexpr int64_t kPanel = CompactMatrix::kPanelOutputs;
constexpr int64_t kRowsAtOnce = 4;
constexpr int64_t kStepsAhead = 16;  // The processor's own prefetch stops at each page.

template <Code kCode>
class Decoder {
 public:
  static constexpr int kBits = kCode == Code::kNibble ? 4 : (kCode >= Code::kBf16 ? 16 : 8);
  static constexpr int kPerWord = 32 / kBits;

  explicit Decoder(const Panels& panels) : panels_(panels), e4m3_(kE4M3) {
    if constexpr (kCode == Code::kNibble) {
      const Format format{.element = panels.element};
      for (int64_t code = 0; code < 16; code += lanes()) {
        const IntVec codes = hn::Iota(kInts, code);
        hn::Store(format.element.integer ? Levels<true>(format, DType::kF32).level(codes)
                                         : Levels<false>(format, DType::kF32).level(codes),
                  kFloats, &table_[code]);
      }
    }
  }

  // Calls visit(i, the values of code i in `low`, and in `high`) for each code of a word.
  template <class Visit>
  HWY_INLINE void for_each_code(IntVec low, IntVec high, const Visit& visit) const {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) HWY_ATTR {
      (visit(kIndex, value<kIndex>(low), value<kIndex>(high)), ...);
    }(std::make_integer_sequence<int, kPerWord>());
  }

  // `at` counts over [panel][block][output].
  HWY_INLINE Vec scale(int64_t at) const {
    if (panels_.scales == nullptr) return splat(1);
    if (panels_.scale_type == DType::kF32)
      return hn::Load(kFloats, reinterpret_cast<const float*>(panels_.scales) + at);
    const IntVec codes = load_codes(reinterpret_cast<const uint8_t*>(panels_.scales) + at);
    if (panels_.scale_type == DType::kF8E4M3) return e4m3_.decode(codes);
    return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<23>(codes), hn::Set(kInts, 1 << 22)));
  }
  HWY_INLINE Vec zero(int64_t at) const {
    if (panels_.zeros == nullptr) return splat(0);
    return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), panels_.zeros + at)));
  }

 private:
  template <int kIndex>
  HWY_INLINE Vec value(IntVec word) const {
    constexpr int kFirstBit = kIndex * kBits;
    if constexpr (kCode == Code::kNibble) {
      return look_up(hn::And(hn::ShiftRight<kFirstBit>(word), hn::Set(kInts, 15)));
    } else if constexpr (kCode == Code::kInt8) {
      return hn::ConvertTo(kFloats, hn::ShiftRight<24>(hn::ShiftLeft<24 - kFirstBit>(word)));
    } else if constexpr (kCode == Code::kBf16) {
      return hn::BitCast(kFloats, kIndex == 0 ? hn::ShiftLeft<16>(word) : hn::And(word, hn::Set(kInts, -65536)));
    } else if constexpr (kCode == Code::kF16) {
      return from_f16(hn::ShiftRight<kFirstBit>(word));
    } else {
      // With its sign moved up, an E4M3 is the F16 of a 256th of its value, subnormals included.
      const IntVec spread = hn::ShiftRight<17>(hn::ShiftLeft<24 - kFirstBit>(word));
      return hn::Mul(from_f16(hn::And(spread, hn::Set(kInts, 0xBF80))), splat(256));
    }
  }

  static HWY_INLINE Vec from_f16(IntVec bits) {
    const auto halves =
        hn::TruncateTo(hn::Rebind<uint16_t, Floats>(), hn::BitCast(hn::RebindToUnsigned<Floats>(), bits));
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
  }

  HWY_INLINE Vec look_up(IntVec codes) const {
    if (lanes() == 16)
      return hn::TableLookupLanes(hn::Load(kFloats, table_.data()), hn::IndicesFromVec(kFloats, codes));
    if (lanes() != 8) return hn::GatherIndex(kFloats, table_.data(), codes);
    const auto places = hn::IndicesFromVec(kFloats, hn::And(codes, hn::Set(kInts, 7)));
    return hn::IfNegativeThenElse(hn::BitCast(kFloats, hn::ShiftLeft<28>(codes)),
                                  hn::TableLookupLanes(hn::Load(kFloats, &table_[8]), places),
                                  hn::TableLookupLanes(hn::Load(kFloats, table_.data()), places));
  }

  Panels panels_;
  Grid e4m3_;
  alignas(64) std::array<float, 16> table_{};
};

// Two vectors of a panel's outputs.
struct Strip {
  const int32_t* words;
  int64_t first_scale;

  Strip(const Panels& panels, int64_t output, int per_word)
      : words(panels.words + (output / kPanel * kPanel * (panels.inputs / per_word)) + (output % kPanel)),
        first_scale((output / kPanel * kPanel * divide_up(panels.inputs, panels.block)) + (output % kPanel)) {}
};

// `block_sums` has the sum of each block of each row of `in`. `out` is one strip's.
template <int kRows, Code kCode>
void multiply_strip(const Panels& panels, const Decoder<kCode>& decoder, Strip strip, ConstMatrix in,
                    ConstMatrix block_sums, Matrix out) {
  alignas(64) std::array<float, kRows * kPanel> totals{};
  for (int64_t input = 0, block = 0; input < panels.inputs; ++block) {
    Vec s0 = splat(0);
    Vec s1 = s0;
    Vec s2 = s0;
    Vec s3 = s0;
    Vec s4 = s0;
    Vec s5 = s0;
    Vec s6 = s0;
    Vec s7 = s0;
    const auto for_each_row = [&](const auto& visit) HWY_ATTR {
      visit(0, s0, s1);
      if constexpr (kRows > 1) visit(1, s2, s3);
      if constexpr (kRows > 2) visit(2, s4, s5);
      if constexpr (kRows > 3) visit(3, s6, s7);
    };
    const int64_t end = std::min(input + panels.block, panels.inputs);
    for (; input < end; input += decoder.kPerWord, strip.words += kPanel) {
      hwy::Prefetch(strip.words + (kStepsAhead * kPanel));
      hwy::Prefetch(strip.words + (kStepsAhead * kPanel) + (kPanel / 2));
      decoder.for_each_code(hn::Load(kInts, strip.words), hn::Load(kInts, strip.words + lanes()),
                            [&](int i, Vec low, Vec high) HWY_ATTR {
                              for_each_row([&](int64_t row, Vec& low_sum, Vec& high_sum) HWY_ATTR {
                                const Vec factor = splat(in.row(row)[input + i]);
                                low_sum = hn::MulAdd(factor, low, low_sum);
                                high_sum = hn::MulAdd(factor, high, high_sum);
                              });
                            });
    }
    const int64_t at = strip.first_scale + (block * kPanel);
    const Vec low_scale = decoder.scale(at);
    const Vec high_scale = decoder.scale(at + lanes());
    for_each_row([&](int64_t row, Vec low_sum, Vec high_sum) HWY_ATTR {
      const auto add = [&](int64_t first, Vec sum, Vec scale) HWY_ATTR {
        if (panels.zeros != nullptr)
          sum = hn::NegMulAdd(decoder.zero(at + first), splat(block_sums.row(row)[block]), sum);
        float* total = &totals[(row * kPanel) + first];
        hn::Store(hn::MulAdd(sum, scale, hn::Load(kFloats, total)), kFloats, total);
      };
      add(0, low_sum, low_scale);
      add(lanes(), high_sum, high_scale);
    });
  }
  for (int64_t row = 0; row < kRows; ++row) std::copy_n(&totals[row * kPanel], out.cols, out.row(row));
}

// Into [input][output], `stride` apart.
template <Code kCode, class Float>
void expand_strip(const Panels& panels, const Decoder<kCode>& decoder, Strip strip, int64_t outputs, int64_t stride,
                  Float* out) {
  const auto count_from = [&](int64_t first) {
    return static_cast<size_t>(std::clamp<int64_t>(outputs - first, 0, lanes()));
  };
  const Slot<false> low_slot{0, count_from(0)};
  const Slot<false> high_slot{lanes(), count_from(lanes())};
  for (int64_t input = 0, at = strip.first_scale; input < panels.inputs; at += kPanel) {
    const Vec low_scale = decoder.scale(at);
    const Vec high_scale = decoder.scale(at + lanes());
    const Vec low_zero = decoder.zero(at);
    const Vec high_zero = decoder.zero(at + lanes());
    const int64_t end = std::min(input + panels.block, panels.inputs);
    for (; input < end; input += decoder.kPerWord, strip.words += kPanel) {
      decoder.for_each_code(hn::Load(kInts, strip.words), hn::Load(kInts, strip.words + lanes()),
                            [&](int i, Vec low, Vec high) HWY_ATTR {
                              Float* row = out + ((input + i) * stride);
                              low_slot.store(hn::Mul(hn::Sub(low, low_zero), low_scale), row);
                              high_slot.store(hn::Mul(hn::Sub(high, high_zero), high_scale), row);
                            });
    }
  }
}

// Calls body(decoder, strip, its outputs) for each strip of those outputs, on all threads.
template <class Body>
void for_each_strip(const Panels& panels, Range outputs, const Body& body) {
  const auto with = [&]<Code kCode>() HWY_ATTR {
    const Decoder<kCode> decoder(panels);
    parallel_for(outputs.count, kPanel, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t first = begin; first < end; first += 2 * lanes()) {
        body(decoder, Strip(panels, outputs.first + first, decoder.kPerWord),
             Range{first, std::min(2 * lanes(), end - first)});
      }
    });
  };
  switch (panels.code) {
    case Code::kNibble:
      return with.template operator()<Code::kNibble>();
    case Code::kInt8:
      return with.template operator()<Code::kInt8>();
    case Code::kE4M3:
      return with.template operator()<Code::kE4M3>();
    case Code::kBf16:
      return with.template operator()<Code::kBf16>();
    case Code::kF16:
      return with.template operator()<Code::kF16>();
  }
}

}  // namespace

void multiply_few(const Panels& panels, ConstMatrix in, ConstMatrix block_sums, Matrix out) {
  for_each_strip(panels, {0, panels.outputs}, [&](const auto& decoder, Strip strip, Range outputs) HWY_ATTR {
    int64_t row = 0;
    const auto take = [&]<int kRows>() HWY_ATTR {
      for (; row + kRows <= in.rows; row += kRows) {
        multiply_strip<kRows>(panels, decoder, strip, in.with_rows({row, kRows}), block_sums.with_rows({row, kRows}),
                              out.with_rows({row, kRows}).with_cols(outputs));
      }
    };
    take.template operator()<kRowsAtOnce>();
    take.template operator()<2>();
    take.template operator()<1>();
  });
}

void expand(const Panels& panels, Range outputs, DType dtype, std::byte* out) {
  for_each_strip(panels, outputs, [&](const auto& decoder, Strip strip, Range part) HWY_ATTR {
    if (dtype == DType::kBf16) {
      expand_strip(panels, decoder, strip, part.count, outputs.count,
                   reinterpret_cast<hwy::bfloat16_t*>(out) + part.first);
    } else {
      expand_strip(panels, decoder, strip, part.count, outputs.count, reinterpret_cast<float*>(out) + part.first);
    }
  });
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(multiply_few);
HWY_EXPORT(expand);

void CompactMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.cols == panels_.inputs && out.cols == panels_.outputs && in.rows == out.rows);
  // From here on, decoding once for oneDNN is faster.
  const int64_t many_rows = in.dtype == DType::kBf16 ? 40 : 96;
  thread_local Buffer scratch;
  if (in.rows >= many_rows) {
    constexpr int64_t kBandValues = 2 * kMiB;
    const int64_t bands = divide_up(panels_.outputs * panels_.inputs, kBandValues);
    for (const Range band : cut(panels_.outputs, round_up(divide_up(panels_.outputs, bands), 4 * kPanelOutputs))) {
      std::byte* weights = scratch.resize(panels_.inputs * band.count * dtype_bytes(in.dtype)).data();
      HWY_DYNAMIC_DISPATCH(expand)(panels_, band, in.dtype, weights);
      multiply_unpacked(in, {in.dtype, weights, panels_.inputs, band.count}, out.with_cols(band));
    }
    return;
  }
  const int64_t blocks = panels_.zeros != nullptr ? divide_up(in.cols, panels_.block) : 0;
  const Matrix both = scratch.matrix(in.rows, in.cols + blocks);
  const Matrix wide = both.with_cols({0, in.cols});
  const Matrix sums = both.with_cols({in.cols, blocks});
  widen_into(in, wide);
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      const float* values = wide.row(row);
      sums.row(row)[block] =
          std::reduce(values + (block * panels_.block), values + std::min(in.cols, (block + 1) * panels_.block));
    }
  }
  HWY_DYNAMIC_DISPATCH(multiply_few)(panels_, wide, sums, out);
}

}  // namespace tare
#endif
