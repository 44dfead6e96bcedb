// oneDNN's matrix product on one thread. The kernels cut a product into tiles whose shapes follow from its own, so its
// sums are the same for any number of threads.
#pragma once

#include <cstdint>
#include <memory>

#include "base/matrix.h"

namespace tare {

struct TileShape {
  enum class Form : uint8_t {
    kPlain,      // out = first x second
    kPacked,     // The same, where pack_tile() has made the second.
    kPackedSum,  // out += first x second, with the second packed likewise.
  };

  Form form;
  DType dtype;  // Both operands are BF16 or F32. `out` is always F32.
  int64_t rows;
  int64_t depth;
  int64_t cols;
  int64_t out_stride = cols;  // The operands have no gaps between their rows.

  auto operator<=>(const TileShape&) const = default;
};

// Call this from a task of parallel_tasks(). The code for the latest shapes is kept, since generating it costs far more
// than a small product.
void multiply_tile(const TileShape& shape, const std::byte* first, const std::byte* second, float* out);

// Returns the bytes of a second operand in the layout that products read fastest.
int64_t packed_tile_bytes(DType dtype, int64_t depth, int64_t cols);

// Call these from a task. The first two make a second operand: of weights [cols, depth], or of some columns of a matrix
// [depth, any]. The third makes a first operand of such columns, by transposing them.
void pack_tile(FloatRows weights, std::byte* packed);
void pack_tile(FloatRows matrix, Range cols, std::byte* packed);
void transpose_tile(FloatRows matrix, Range cols, std::byte* transposed);

inline constexpr int64_t kTileRows = 256;  // Packed layouts are chosen for products of this many rows.

}  // namespace tare
