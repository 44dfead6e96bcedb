#include "kernels/matmul.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/tile_product.h"

namespace tare {

bool has_fast_bf16() {
#ifdef __x86_64__
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
#else
  return false;
#endif
}

PackedMatrix::PackedMatrix(FloatRows weights, Arena& arena) : dtype_(weights.dtype), inputs_(weights.cols) {
  expect(dtype_ == DType::kBf16 || dtype_ == DType::kF32);
  append(weights, arena);
}

void PackedMatrix::append(FloatRows weights, Arena& arena) {
  expect(weights.dtype == dtype_ && weights.cols == inputs_ && can_grow());
  const std::vector<Range> parts = cut(weights.rows, kPanelOutputs);
  const size_t first = panels_.size();
  for (const Range part : parts) panels_.push_back(arena.take(packed_tile_bytes(dtype_, inputs_, part.count)).data());
  parallel_tasks(std::ssize(parts), [&](int64_t i) { pack_tile(weights.with_rows(parts[i]), panels_[first + i]); });
  outputs_ += weights.rows;
}

void PackedMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.dtype == dtype_ && in.cols == inputs_ && out.cols == outputs_ && in.rows == out.rows);
  if (in.rows == 0) return;
  const std::vector<Range> rows = cut(in.rows, kTileRows);
  const std::vector<Range> cols = cut(outputs_, kPanelOutputs);
  const auto product_for = [&](Range some_rows, Range some_cols) {
    return TileProduct({TileShape::Form::kPacked, dtype_, some_rows.count, inputs_, some_cols.count, out.stride});
  };
  // Only the last tiles of each axis can have another shape.
  const std::array products{product_for(rows[0], cols[0]), product_for(rows[0], cols.back()),
                            product_for(rows.back(), cols[0]), product_for(rows.back(), cols.back())};
  parallel_tasks(std::ssize(rows) * std::ssize(cols), [&](int64_t task) {
    const size_t row = task % rows.size();
    const size_t col = task / rows.size();
    products.at((row + 1 == rows.size() ? 2 : 0) + (col + 1 == cols.size() ? 1 : 0))
        .run(in.with_rows(rows[row]).data, panels_[col], out.row(rows[row].first) + cols[col].first);
  });
}

}  // namespace tare
