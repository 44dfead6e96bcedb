// A quantized linear as the tensors that a layout stores. Layouts only list them; one reader and one writer do the
// rest.
#pragma once

#include <span>
#include <string>

#include "formats/weight_source.h"

namespace tare {

enum class Content : uint8_t {
  // These are grids, with a row for each row of the matrix or of its tiles.
  kCodes,
  kScales,
  kZeros,
  kScaledZeros,  // Each is -scale x the unsigned zero point.
  // These are single numbers.
  kTensorScale,
  kInputScale,
  kWeightPeak,  // The largest weight, divided by E4M3's largest value.
  // These are vectors.
  kPreScale,
  kGroups,
  kShape,
  kInputZero,
  kOther,  // Only its own layout reads it.
};

constexpr bool is_scalar(Content content) {
  return content >= Content::kTensorScale && content <= Content::kWeightPeak;
}

// How a grid's entries go into words, which are the stored tensor's elements.
struct Packing {
  enum class Order : uint8_t {
    kPlain,        // The first entry has the lowest bits.
    kAwq,          // A word holds entries 0, 2, 4, 6, 1, 3, 5, 7.
    kInterleaved,  // llm-awq's later kernels, which take four rows in runs of 64.
  };

  int bits = 0;              // The width of an entry; 0 if it fills a word.
  bool across_rows = false;  // A word holds entries of consecutive rows, not of consecutive columns.
  bool transposed = false;   // The matrix of words is stored transposed.
  Order order = Order::kPlain;
  int offset = 0;  // It is added to a signed entry.
  int pad = 1;     // A row has a multiple of this many words.
};

struct Part {
  Content content;
  TensorInfo tensor;
  Packing packing;
  bool reciprocal = false;
  bool optional = false;     // A reader does without it, and it is not written.
  bool leads = false;        // It belongs to the module before, and so comes before the codes in a shard.
  bool less_one = false;     // These zero points are stored minus 1, so a zero point of 0 wraps around.
  bool may_be_e8m0 = false;  // Readers also take these float scales as powers of two, a byte each.
};

// Everything that decides a linear's parts, with helpers that build them.
struct LinearForm {
  const MatrixSpec& matrix;
  const Scheme& scheme;
  DType float_type = DType::kBf16;
  bool pre_scaled = false;
  std::string_view variant;  // As in SchemeGroup. Empty for what tare writes.

  Part grid(Content content, std::string name, DType dtype, const Packing& packing = {}) const;
  // Stores the codes under the weight's own name. A transposed weight stays transposed, as engines expect of that name.
  Part codes_as_weight(Packing packing = {}) const;
  // Stores the block scales in the format's type, and powers of two as U8.
  Part scales(std::string_view companion, const Packing& packing = {}) const;
  Part list(Content content, std::string_view companion, DType dtype, Shape shape = {}) const;
};

// The size of a part's grid before any transpose. A stack has one such grid for each expert.
struct Grid {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t per_word = 1;  // Rounded down, where entries straddle words.
  int64_t word_rows = 0;
  int64_t word_cols = 0;
  int64_t word_bytes = 1;

  int64_t row_bytes() const { return word_cols * word_bytes; }
  int64_t bytes() const { return word_rows * row_bytes(); }
};

// Returns the grid for `rows` rows of a matrix with `cols` columns.
Grid grid_of(const Part& part, const Format& format, int64_t rows, int64_t cols);

// The rest converts a grid between QuantizedTensor's dense entries of `held_bits` and a layout's words, before any
// transpose. This one says whether both forms have the same bytes, so that no conversion is needed.
bool is_stored_as_held(const Packing& packing, const Grid& grid, int held_bits);
void pack(std::span<const std::byte> held, int held_bits, const Packing& packing, const Grid& grid, std::byte* words);
void unpack(const std::byte* words, const Packing& packing, const Grid& grid, int held_bits, std::span<std::byte> held);

}  // namespace tare
