#include "kernels/int16_product.h"

#include <array>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/int16_product.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, which must come first.
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanelLines = kInt16PanelLines;
constexpr int64_t kBlockDepth = kInt16BlockDepth;
constexpr int64_t kBlockWords = kPanelLines * (1 + (kBlockDepth / 2));
constexpr int64_t kGroupLines = 4;  // So many lines of the first operand go through a panel of the second together.

using Words = hn::CappedTag<int32_t, kPanelLines / 2>;
using WordVec = hn::Vec<Words>;

int64_t panel_words(int64_t depth) { return int16_operand_bytes(depth, kPanelLines) / int64_t{sizeof(int32_t)}; }

// The term that is added stands for squares that underflow, and keeps a block of zeros from dividing by zero.
HWY_INLINE Vec step_for(Vec squares) { return hn::Mul(hn::Sqrt(hn::Add(squares, splat(1e-30F))), splat(1.0F / 32700)); }

// Adding 1.5 x 2^23 leaves the nearest integer in a float's low bits.
HWY_INLINE IntVec codes_of(Vec values, Vec inverse) {
  const Vec offset = splat(12582912);
  return hn::Sub(hn::BitCast(kInts, hn::MulAdd(values, inverse, offset)), hn::BitCast(kInts, offset));
}

// Rounds four lines of a block, and writes them as four columns of its words.
void pack_row_group(const std::array<const float*, 4>& lines, int64_t depth, int32_t* packed) {
  std::array<Vec, 4> squares;
  squares.fill(splat(0));
  for_each_slot(depth, [&](auto slot) HWY_ATTR {
    for (size_t i = 0; i < 4; ++i) squares[i] = hn::MulAdd(slot.load(lines[i]), slot.load(lines[i]), squares[i]);
  });
  alignas(64) std::array<std::array<int16_t, kBlockDepth>, 4> codes;
  for (size_t i = 0; i < 4; ++i) {
    const Vec step = step_for(hn::SumOfLanes(kFloats, squares[i]));
    const Vec inverse = hn::Div(splat(1), step);
    packed[i] = hn::GetLane(hn::BitCast(kInts, step));
    const hn::Rebind<int16_t, Floats> narrow;
    for_each_slot(depth, [&](auto slot) HWY_ATTR {
      hn::Store(hn::DemoteTo(narrow, codes_of(slot.load(lines[i]), inverse)), narrow, &codes[i][slot.index]);
    });
  }
  const hn::Full128<int32_t> four;
  const int64_t pairs = divide_up(depth, 2);
  for (int64_t pair = 0; pair < pairs; pair += 4) {
    const auto of = [&](size_t i)
                        HWY_ATTR { return hn::BitCast(four, hn::Load(hn::Full128<int16_t>(), &codes[i][2 * pair])); };
    std::array<int32_t, 16> turned;
    hn::StoreInterleaved4(of(0), of(1), of(2), of(3), four, turned.data());
    for (int64_t i = 0; i < 4; ++i) {
      if (pair + i < pairs) hn::StoreU(hn::LoadU(four, &turned[4 * i]), four, packed + ((1 + pair + i) * kPanelLines));
    }
  }
}

// The last row stands in for those that the last panel lacks.
void pack_rows(ConstMatrix matrix, int32_t* packed) {
  for (int64_t line = 0; line < round_up(matrix.rows, kPanelLines); line += 4) {
    int32_t* group = packed + (line / kPanelLines * panel_words(matrix.cols)) + (line % kPanelLines);
    for (int64_t first = 0; first < matrix.cols; first += kBlockDepth, group += kBlockWords) {
      const auto at = [&](int64_t i) { return matrix.row(std::min(line + i, matrix.rows - 1)) + first; };
      pack_row_group({at(0), at(1), at(2), at(3)}, std::min(kBlockDepth, matrix.cols - first), group);
    }
  }
}

// The matrix is read along its rows, since going down a few columns would miss the cache at every step.
void pack_column_block(ConstMatrix block, int64_t panel, int32_t* packed) {
  std::vector<float> inverses(round_up(block.cols, kPanelLines));
  for (int64_t row = 0; row < block.rows; ++row) {
    for_each_slot(block.cols, [&](auto slot) HWY_ATTR {
      const Vec values = slot.load(block.row(row));
      slot.store(hn::MulAdd(values, values, slot.load(inverses.data())), inverses.data());
    });
  }
  const auto place = [&](int64_t row, int64_t line) {
    return packed + (line / kPanelLines * panel) + (row * kPanelLines) + (line % kPanelLines);
  };
  for (int64_t line = 0; line < std::ssize(inverses); line += lanes()) {
    const Vec step = step_for(hn::LoadU(kFloats, &inverses[line]));
    hn::StoreU(hn::BitCast(kInts, step), kInts, place(0, line));
    hn::StoreU(hn::Div(splat(1), step), kFloats, &inverses[line]);
  }
  for (int64_t row = 0; row < block.rows; row += 2) {
    for_each_slot(block.cols, [&](auto slot) HWY_ATTR {
      const auto codes = [&](int64_t of)
                             HWY_ATTR { return codes_of(slot.load(block.row(of)), slot.load(inverses.data())); };
      const IntVec high = row + 1 < block.rows ? hn::ShiftLeft<16>(codes(row + 1)) : hn::Zero(kInts);
      hn::StoreU(hn::OrAnd(high, codes(row), hn::Set(kInts, 0xFFFF)), kInts, place(1 + (row / 2), slot.index));
    });
  }
}

void pack_columns(ConstMatrix matrix, int32_t* packed) {
  for (const Range rows : cut(matrix.rows, kBlockDepth))
    pack_column_block(matrix.with_rows(rows), panel_words(matrix.rows),
                      packed + (rows.first / kBlockDepth * kBlockWords));
}

// Has both values computed by this point. GCC would otherwise put off the additions, and run out of registers.
HWY_INLINE void settle(WordVec& first, WordVec& second) {
  auto one = first.raw;
  auto other = second.raw;
#if HWY_ARCH_X86
  asm volatile("" : "+x"(one), "+x"(other));
#endif
  first.raw = one;
  second.raw = other;
}

// Multiplies one block of a group of lines by two vectors of lines. `out` has those of them that the operands have.
HWY_INLINE void multiply_group(const int32_t* first, const int32_t* second, int64_t pairs, bool adds, Matrix out) {
  const Words words;
  const hn::Repartition<int16_t, Words> halves;
  const hn::Rebind<float, Words> floats;
  const auto width = static_cast<int64_t>(hn::Lanes(words));
  std::array<WordVec, 2 * kGroupLines> sums;
  sums.fill(hn::Zero(words));
#pragma GCC unroll 4
  for (int64_t row = kPanelLines; row <= pairs * kPanelLines; row += kPanelLines) {
    const auto left = hn::BitCast(halves, hn::LoadU(words, second + row));
    const auto right = hn::BitCast(halves, hn::LoadU(words, second + row + width));
    for (int64_t line = 0; line < kGroupLines; ++line) {
      const auto pair = hn::BitCast(halves, hn::Set(words, first[row + line]));
      WordVec with_left = hn::WidenMulPairwiseAdd(words, pair, left);
      WordVec with_right = hn::WidenMulPairwiseAdd(words, pair, right);
      settle(with_left, with_right);
      sums[2 * line] = hn::Add(sums[2 * line], with_left);
      sums[(2 * line) + 1] = hn::Add(sums[(2 * line) + 1], with_right);
      settle(sums[2 * line], sums[(2 * line) + 1]);
    }
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < 2 * kGroupLines; ++i) {
    const int64_t col = i % 2 * width;
    if (i / 2 >= out.rows || col >= out.cols) continue;
    const auto steps =
        hn::Mul(hn::BitCast(floats, hn::Set(words, first[i / 2])), hn::BitCast(floats, hn::LoadU(words, second + col)));
    const auto product = hn::Mul(hn::ConvertTo(floats, sums[i]), steps);
    float* place = out.row(i / 2) + col;
    if (col + width <= out.cols) {
      hn::StoreU(adds ? hn::Add(product, hn::LoadU(floats, place)) : product, floats, place);
    } else {
      const auto count = static_cast<size_t>(out.cols - col);
      hn::StoreN(adds ? hn::Add(product, hn::LoadN(floats, place, count)) : product, floats, place, count);
    }
  }
}

void multiply_panels(const int32_t* first, const int32_t* second, int64_t pairs, bool adds, Matrix out) {
  const auto width = static_cast<int64_t>(2 * hn::Lanes(Words()));
  for (int64_t col = 0; col < out.cols; col += width) {
    for (int64_t row = 0; row < out.rows; row += kGroupLines) {
      multiply_group(first + row, second + col, pairs, adds,
                     {out.row(row) + col, out.rows - row, out.cols - col, out.stride});
    }
  }
}

void multiply_operands(const int32_t* first, const int32_t* second, int64_t depth, Int16Sum sum, Matrix out) {
  const int64_t panel = panel_words(depth);
  for (int64_t block = 0; block * kBlockDepth < depth; ++block) {
    const int64_t pairs = divide_up(std::min(kBlockDepth, depth - (block * kBlockDepth)), 2);
    for (int64_t row = 0; row < out.rows; row += kPanelLines) {
      for (int64_t col = sum == Int16Sum::kAddUpper ? row : 0; col < out.cols; col += kPanelLines) {
        multiply_panels(first + (row / kPanelLines * panel) + (block * kBlockWords),
                        second + (col / kPanelLines * panel) + (block * kBlockWords), pairs,
                        block > 0 || sum != Int16Sum::kReplace,
                        {out.row(row) + col, std::min(kPanelLines, out.rows - row),
                         std::min(kPanelLines, out.cols - col), out.stride});
      }
    }
  }
}

}  // namespace
}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(pack_rows);
HWY_EXPORT(pack_columns);
HWY_EXPORT(multiply_operands);

void pack_int16_rows(ConstMatrix matrix, std::byte* packed) {
  HWY_DYNAMIC_DISPATCH(pack_rows)(matrix, reinterpret_cast<int32_t*>(packed));
}

void pack_int16_columns(ConstMatrix matrix, std::byte* packed) {
  HWY_DYNAMIC_DISPATCH(pack_columns)(matrix, reinterpret_cast<int32_t*>(packed));
}

void multiply_int16(const std::byte* first, const std::byte* second, int64_t depth, Int16Sum sum, Matrix out) {
  HWY_DYNAMIC_DISPATCH(multiply_operands)
  (reinterpret_cast<const int32_t*>(first), reinterpret_cast<const int32_t*>(second), depth, sum, out);
}

}  // namespace tare
#endif
