// Matrix products in 16-bit integers, which AVX2 takes 1.6 times as fast as in F32.
//
// An operand is made of lines, which are the vectors that are multiplied by each other. Each block of 256 values of a
// line is scaled to a length just below 2^15 and rounded. By the Cauchy-Schwarz inequality no block's sum can then
// overflow, and a value's error is about 1e-5 of its block's length, which is usually a tenth of BF16's.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/matrix.h"
#include "base/sizes.h"

namespace tare {

// A packed operand is a panel for every 16 lines. A panel holds its blocks in turn, each as rows of 16 words: first the
// lines' steps as floats, and then one row for each pair of values.
inline constexpr int64_t kInt16PanelLines = 16;
inline constexpr int64_t kInt16BlockDepth = 256;

inline int64_t int16_operand_bytes(int64_t depth, int64_t lines) {
  return int64_t{sizeof(int32_t)} * round_up(lines, kInt16PanelLines) *
         (divide_up(depth, kInt16BlockDepth) + divide_up(depth, 2));
}

// Call all of these from a task. The first two pack a matrix whose lines are its rows, or its columns.
void pack_int16_rows(ConstMatrix matrix, std::byte* packed);
void pack_int16_columns(ConstMatrix matrix, std::byte* packed);

enum class Int16Sum : uint8_t { kReplace, kAdd, kAddUpper };  // The last may leave out what is below the diagonal.

// Element [i, j] of the product is that of line i of the first operand and line j of the second. It is not finite if
// either line is not, or has a value beyond 1e18.
void multiply_int16(const std::byte* first, const std::byte* second, int64_t depth, Int16Sum sum, Matrix out);

}  // namespace tare
