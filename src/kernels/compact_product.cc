// Each lane holds one output, so a product broadcasts inputs and needs no reduction across lanes. A row's result is the
// same whichever few rows come with it.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/compact_matrix.h"
#include "kernels/convert.h"
#include "kernels/tile_product.h"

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
constexpr int64_t kStepsAhead = 32;  // The processor's own prefetch stops at each page.

// Whether BF16 inputs can be multiplied two at a time. That needs a look-up of 16-bit lanes too.
constexpr bool kHasPairs = HWY_NATIVE_DOT_BF16 != 0 && HWY_TARGET <= HWY_AVX3;

// An item is what a lane multiplies at once: an F32, or with kPairs two BF16, from the same place in each half of a
// word.
template <Code kCode, bool kPairs>
class Decoder {
 public:
  static constexpr int kBits = kCode == Code::kNibble ? 4 : (kCode >= Code::kBf16 ? 16 : 8);
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kPerItem = kPairs ? 2 : 1;
  // Where a vector cannot hold a table of 16 floats, each level is looked up as a byte, and moved to the top of its
  // lane. E2M1's are doubled first. Items are then `gain` times too large.
  static constexpr bool kViaBytes = kCode == Code::kNibble && hn::MaxLanes(kFloats) < 16;
  // That is so fast that a row needs a second pair of sums, for its odd items, or each product would wait for the last.
  static constexpr int kRowsAtOnce = kViaBytes ? 2 : 4;
  float gain = 1;

  explicit Decoder(const Panels& panels) : panels_(panels) {
    if constexpr (kCode == Code::kNibble) {
      const Format format{.element = panels.element};
      with_levels(format.element, [&]<class AnyLevels>() HWY_ATTR {
        for (int64_t code = 0; code < 16; code += lanes())
          hn::Store(AnyLevels(format, DType::kF32).level(hn::Iota(kInts, code)), kFloats, &table_[code]);
      });
      const float factor = format.element == kE2M1 ? 2 : 1;
      if (kViaBytes) gain = factor * 0x1p24F;
      for (size_t code = 0; code < halves_.size(); ++code) {
        halves_[code] = std::bit_cast<uint32_t>(table_[code % 16]) >> 16;
        bytes_[code % 16] = static_cast<int8_t>(factor * table_[code % 16]);
      }
    }
  }

  // Calls visit(i, item i of `low`, and of `high`) for each item of a word.
  template <class Visit>
  HWY_INLINE void for_each_item(IntVec low, IntVec high, const Visit& visit) const {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) HWY_ATTR {
      (visit(kIndex, value<kIndex>(low), value<kIndex>(high)), ...);
    }(std::make_integer_sequence<int, kPerWord / kPerItem>());
  }

  static HWY_INLINE Vec add_product(Vec first, Vec second, Vec sum) {
    if constexpr (kPairs) {
      const hn::Repartition<hwy::bfloat16_t, Floats> pairs;
      Vec unused = splat(0);
      return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(pairs, first), hn::BitCast(pairs, second), sum, unused);
    } else {
      return hn::MulAdd(first, second, sum);
    }
  }

  // `at` counts over [panel][block][output].
  HWY_INLINE Vec scale(int64_t at) const {
    if (panels_.scales == nullptr) return splat(1);
    if (panels_.scale_type == DType::kF32)
      return hn::Load(kFloats, reinterpret_cast<const float*>(panels_.scales) + at);
    if (panels_.scale_type == DType::kF8E4M3) {
      const hn::Rebind<int16_t, Floats> halves;
      const auto bytes = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(panels_.scales) + at);
      return from_e4m3(hn::ShiftLeft<7>(hn::PromoteTo(halves, bytes)));
    }
    const IntVec codes = load_codes(reinterpret_cast<const uint8_t*>(panels_.scales) + at);
    return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<23>(codes), hn::Set(kInts, 1 << 22)));
  }
  HWY_INLINE void prefetch_scales(int64_t at) const {
    if (panels_.scales != nullptr) hwy::Prefetch(panels_.scales + (panels_.scale_type == DType::kF32 ? 4 * at : at));
  }
  HWY_INLINE Vec zero(int64_t at) const {
    if (panels_.zeros == nullptr) return splat(0);
    const IntVec zeros = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), panels_.zeros + at));
    return hn::Mul(hn::ConvertTo(kFloats, zeros), splat(gain));
  }
  HWY_INLINE Vec minimum(int64_t at) const {
    return panels_.minima != nullptr ? hn::Load(kFloats, panels_.minima + at) : splat(-0.0F);
  }
  // `products` are those of the block's items, and `inputs` points to the sum of its inputs.
  HWY_INLINE Vec add_block(int64_t at, Vec products, Vec scale, const float* inputs, Vec total) const {
    if (panels_.zeros != nullptr) products = hn::NegMulAdd(zero(at), splat(*inputs), products);
    total = hn::MulAdd(products, scale, total);
    return panels_.minima != nullptr ? hn::MulAdd(minimum(at), splat(*inputs * gain), total) : total;
  }

 private:
  template <int kIndex, class Word>
  HWY_INLINE Vec value(Word word) const {
    constexpr int kFirstBit = kIndex * kBits;
    if constexpr (kPairs && kCode == Code::kBf16) {
      return hn::BitCast(kFloats, word);
    } else if constexpr (kPairs) {
      const hn::Repartition<uint16_t, hn::DFromV<Word>> halves;
      // The instruction reads five bits of each index, and the table is there twice, so none needs to be cleared.
      const decltype(hn::IndicesFromVec(halves, hn::Zero(halves))) places{hn::ShiftRight<kFirstBit>(word).raw};
      return hn::BitCast(kFloats, hn::TableLookupLanes(hn::Load(halves, halves_.data()), places));
    } else if constexpr (kViaBytes) {
      const hn::Repartition<int8_t, Floats> bytes;
      const IntVec codes = hn::And(hn::ShiftRight<kFirstBit % 8>(word), hn::Set(kInts, 0x0F0F0F0F));
      const IntVec four = hn::TableLookupBytes(hn::LoadDup128(bytes, bytes_.data()), codes);
      return hn::ConvertTo(kFloats, byte_on_top<kIndex / 2>(four));
    } else if constexpr (kCode == Code::kNibble) {
      const IntVec codes = hn::And(hn::ShiftRight<kFirstBit>(word), hn::Set(kInts, 15));
      return hn::TableLookupLanes(hn::Load(kFloats, table_.data()), hn::IndicesFromVec(kFloats, codes));
    } else if constexpr (kCode == Code::kInt8) {
      return hn::ConvertTo(kFloats, hn::ShiftRight<24>(hn::ShiftLeft<24 - kFirstBit>(word)));
    } else if constexpr (kCode == Code::kBf16) {
      return hn::BitCast(kFloats, kIndex == 0 ? hn::ShiftLeft<16>(word) : hn::And(word, hn::Set(kInts, -65536)));
    } else if constexpr (kCode == Code::kF16) {
      return from_f16(low_halves(hn::ShiftRight<kFirstBit>(word)));
    } else {
      return from_e4m3(low_halves(hn::ShiftRight<17>(hn::ShiftLeft<24 - kFirstBit>(word))));
    }
  }

  using Halves = hn::Rebind<int16_t, Floats>;

  static HWY_INLINE hn::Vec<Halves> low_halves(IntVec words) {
    const hn::RebindToUnsigned<Floats> whole;
    return hn::BitCast(Halves(), hn::TruncateTo(hn::RebindToUnsigned<Halves>(), hn::BitCast(whole, words)));
  }
  static HWY_INLINE Vec from_f16(hn::Vec<Halves> bits) {
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
  }
  // The code is in bits 7 to 14, with the sign repeated in bit 15. That is nearly the F16 of a 256th of its value,
  // subnormals included.
  static HWY_INLINE Vec from_e4m3(hn::Vec<Halves> bits) {
    return hn::Mul(from_f16(hn::And(bits, hn::Set(Halves(), static_cast<int16_t>(0xBF80)))), splat(256));
  }

  template <int kByte>
  static HWY_INLINE IntVec byte_on_top(IntVec words) {
    if constexpr (kByte == 0) return hn::ShiftLeft<24>(words);
    if constexpr (kByte == 3) return hn::And(words, hn::Set(kInts, -(1 << 24)));
    constexpr auto kFrom = [](int lane) { return (((4 * lane) + kByte) << 24) | 0x808080; };  // 0x80 gives a zero.
    return hn::TableLookupBytesOr0(words, hn::Dup128VecFromValues(kInts, kFrom(0), kFrom(1), kFrom(2), kFrom(3)));
  }

  Panels panels_;
  alignas(64) std::array<float, 16> table_{};
  alignas(64) std::array<uint16_t, 32> halves_{};
  alignas(16) std::array<int8_t, 16> bytes_{};
};

// Two vectors of a panel's outputs.
struct Strip {
  const int32_t* words;
  int64_t first_scale;

  Strip(const Panels& panels, int64_t output, int per_word)
      : words(panels.words + (output / kPanel * kPanel * (panels.inputs / per_word)) + (output % kPanel)),
        first_scale((output / kPanel * kPanel * divide_up(panels.inputs, panels.block)) + (output % kPanel)) {}
};

// `in` holds items, and `block_sums` the sum of each block of each of its rows. `out` is one strip's.
template <int kRows, Code kCode, bool kPairs>
void multiply_strip(const Panels& panels, const Decoder<kCode, kPairs>& decoder, Strip strip, ConstMatrix in,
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
    const auto for_each_row = [&](bool odd, const auto& visit) HWY_ATTR {
      if (decoder.kViaBytes && odd) {
        visit(0, s4, s5);
        if constexpr (kRows > 1) visit(1, s6, s7);
        return;
      }
      visit(0, s0, s1);
      if constexpr (kRows > 1) visit(1, s2, s3);
      if constexpr (kRows > 2) visit(2, s4, s5);
      if constexpr (kRows > 3) visit(3, s6, s7);
    };
    const int64_t end = std::min(input + panels.block, panels.inputs);
    for (; input < end; input += decoder.kPerWord, strip.words += kPanel) {
      hwy::Prefetch(strip.words + (kStepsAhead * kPanel));
      hwy::Prefetch(strip.words + (kStepsAhead * kPanel) + (kPanel / 2));
      decoder.for_each_item(hn::Load(kInts, strip.words), hn::Load(kInts, strip.words + lanes()),
                            [&](int i, Vec low, Vec high) HWY_ATTR {
                              for_each_row(i % 2 == 1, [&](int64_t row, Vec& low_sum, Vec& high_sum) HWY_ATTR {
                                const Vec factor = splat(in.row(row)[(input >> (decoder.kPerItem - 1)) + i]);
                                low_sum = decoder.add_product(factor, low, low_sum);
                                high_sum = decoder.add_product(factor, high, high_sum);
                              });
                            });
    }
    if constexpr (Decoder<kCode, kPairs>::kViaBytes) {
      s0 = hn::Add(s0, s4);
      s1 = hn::Add(s1, s5);
      s2 = hn::Add(s2, s6);
      s3 = hn::Add(s3, s7);
    }
    const int64_t at = strip.first_scale + (block * kPanel);
    decoder.prefetch_scales(at + (kStepsAhead * kPanel));
    const Vec low_scale = decoder.scale(at);
    const Vec high_scale = decoder.scale(at + lanes());
    for_each_row(false, [&](int64_t row, Vec low_sum, Vec high_sum) HWY_ATTR {
      const auto add = [&](int64_t first, Vec sum, Vec scale) HWY_ATTR {
        float* total = &totals[(row * kPanel) + first];
        hn::Store(decoder.add_block(at + first, sum, scale, block_sums.row(row) + block, hn::Load(kFloats, total)),
                  kFloats, total);
      };
      add(0, low_sum, low_scale);
      add(lanes(), high_sum, high_scale);
    });
  }
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) out.row(row)[col] = totals[(row * kPanel) + col] / decoder.gain;
  }
}

// Decodes a strip into [input][output], with rows `stride` apart.
template <Code kCode, class Place, class Float>
void expand_strip(const Panels& panels, const Decoder<kCode, false>& decoder, Strip strip, Place low_slot,
                  Place high_slot, int64_t stride, Float* out) {
  const Vec unit = splat(1 / decoder.gain);
  const auto level = [&](Vec item, Vec zero) HWY_ATTR {
    return decoder.kViaBytes ? hn::Mul(hn::Sub(item, zero), unit) : hn::Sub(item, zero);
  };
  for (int64_t input = 0, at = strip.first_scale; input < panels.inputs; at += kPanel) {
    const Vec low_scale = decoder.scale(at);
    const Vec high_scale = decoder.scale(at + lanes());
    const Vec low_zero = decoder.zero(at);
    const Vec high_zero = decoder.zero(at + lanes());
    const Vec low_minimum = decoder.minimum(at);
    const Vec high_minimum = decoder.minimum(at + lanes());
    const int64_t end = std::min(input + panels.block, panels.inputs);
    for (; input < end; input += decoder.kPerWord, strip.words += kPanel) {
      decoder.for_each_item(hn::Load(kInts, strip.words), hn::Load(kInts, strip.words + lanes()),
                            [&](int i, Vec low, Vec high) HWY_ATTR {
                              Float* row = out + ((input + i) * stride);
                              low_slot.store(hn::MulAdd(level(low, low_zero), low_scale, low_minimum), row);
                              high_slot.store(hn::MulAdd(level(high, high_zero), high_scale, high_minimum), row);
                            });
    }
  }
}

// Calls body(decoder, strip, its outputs) for each strip of those outputs, on all threads.
template <bool kPairs, class Body>
void for_each_strip(const Panels& panels, Range outputs, const Body& body) {
  const auto with = [&]<Code kCode>() HWY_ATTR {
    const Decoder<kCode, kPairs && (kCode == Code::kNibble || kCode == Code::kBf16)> decoder(panels);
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

template <bool kPairs>
void multiply_items(const Panels& panels, ConstMatrix in, ConstMatrix block_sums, Matrix out) {
  for_each_strip<kPairs>(panels, {0, panels.outputs}, [&](const auto& decoder, Strip strip, Range outputs) HWY_ATTR {
    int64_t row = 0;
    const auto take = [&]<int kRows>() HWY_ATTR {
      for (; row + kRows <= in.rows; row += kRows) {
        multiply_strip<kRows>(panels, decoder, strip, in.with_rows({row, kRows}), block_sums.with_rows({row, kRows}),
                              out.with_rows({row, kRows}).with_cols(outputs));
      }
    };
    take.template operator()<std::decay_t<decltype(decoder)>::kRowsAtOnce>();
    take.template operator()<2>();
    take.template operator()<1>();
  });
}

// Packs values that are exact in BF16 into pairs, in place.
void pair_up(Matrix in, int64_t per_word) {
  const int64_t half = per_word / 2;
  for (int64_t row = 0; row < in.rows; ++row) {
    float* values = in.row(row);
    for (int64_t first = 0; first < in.cols; first += per_word) {
      for (int64_t i = 0; i < half; ++i) {
        const uint32_t pair =
            (std::bit_cast<uint32_t>(values[first + i]) >> 16) | std::bit_cast<uint32_t>(values[first + half + i]);
        values[(first / 2) + i] = std::bit_cast<float>(pair);
      }
    }
  }
}

}  // namespace

// `in` is overwritten.
void multiply_few(const Panels& panels, Matrix in, DType in_type, ConstMatrix block_sums, Matrix out) {
  if (kHasPairs && in_type == DType::kBf16 && (panels.code == Code::kNibble || panels.code == Code::kBf16)) {
    pair_up(in, panels.code == Code::kNibble ? 8 : 2);
    multiply_items<kHasPairs>(panels, in, block_sums, out);
  } else {
    multiply_items<false>(panels, in, block_sums, out);
  }
}

void expand(const Panels& panels, Range outputs, DType dtype, std::byte* out) {
  for_each_strip<false>(panels, outputs, [&](const auto& decoder, Strip strip, Range part) HWY_ATTR {
    const auto write = [&](auto* typed) HWY_ATTR {
      const auto partial = [&](int64_t first) {
        return Slot<false>{first, static_cast<size_t>(std::clamp<int64_t>(part.count - first, 0, lanes()))};
      };
      if (part.count == 2 * lanes()) {
        expand_strip(panels, decoder, strip, Slot<true>{0, 0}, Slot<true>{lanes(), 0}, outputs.count,
                     typed + part.first);
      } else {
        expand_strip(panels, decoder, strip, partial(0), partial(lanes()), outputs.count, typed + part.first);
      }
    };
    if (dtype == DType::kBf16) return write(reinterpret_cast<hwy::bfloat16_t*>(out));
    write(reinterpret_cast<float*>(out));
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
  // With this many rows or more, it is faster to decode the weights once and multiply with oneDNN.
  const int64_t many_rows = in.dtype == DType::kBf16 ? 40 : 96;
  thread_local Buffer scratch;
  if (in.rows >= many_rows) {
    // Each task decodes a few outputs' weights, which then stay in its core's cache.
    const std::vector<Range> bands = cut(panels_.outputs, 64);
    parallel_tasks(std::ssize(bands), [&](int64_t task) {
      const Range band = bands[task];
      std::byte* weights = scratch.resize(panels_.inputs * band.count * dtype_bytes(in.dtype)).data();
      HWY_DYNAMIC_DISPATCH(expand)(panels_, band, in.dtype, weights);
      multiply_tile({TileShape::Form::kPlain, in.dtype, in.rows, in.cols, band.count, out.stride}, in.data, weights,
                    out.data + band.first);
    });
    return;
  }
  const int64_t blocks = panels_.zeros != nullptr || panels_.minima != nullptr ? divide_up(in.cols, panels_.block) : 0;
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
  HWY_DYNAMIC_DISPATCH(multiply_few)(panels_, wide, in.dtype, sums, out);
}

}  // namespace tare
#endif
