#include "kernels/backward_products.h"

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"
#include "kernels/tile_product.h"

namespace tare {
namespace {

void multiply_unpacked(FloatRows first, bool transposed, FloatRows second, bool adds, Matrix out, Buffer& scratch) {
  if (const DeviceKernels* device = kernels_for(out.data))
    return device->multiply({{any_rows(first), transposed}, {any_rows(second)}, {out, 0}, adds});
  constexpr int64_t kPanel = 64;
  const DType dtype = second.dtype;
  const int64_t depth = second.rows;
  const std::vector<Range> rows = cut(out.rows, kTileRows);
  const std::vector<Range> cols = cut(out.cols, kPanel);
  const int64_t panel_bytes = round_up(
      std::max(packed_tile_bytes(dtype, depth, cols.front().count), packed_tile_bytes(dtype, depth, cols.back().count)),
      64);
  const int64_t all_panels = std::ssize(cols) * panel_bytes;
  std::byte* const panels = scratch.resize(all_panels + (transposed ? std::ssize(first.bytes()) : 0)).data();
  const auto strip = [&](Range some) { return panels + all_panels + (some.first * depth * dtype_bytes(dtype)); };
  parallel_tasks(std::ssize(cols) + (transposed ? std::ssize(rows) : 0), [&](int64_t task) {
    if (task < std::ssize(cols)) return pack_tile(second, cols[task], panels + (task * panel_bytes));
    transpose_tile(first, rows[task - cols.size()], strip(rows[task - cols.size()]));
  });
  const TileShape::Form form = adds ? TileShape::Form::kPackedSum : TileShape::Form::kPacked;
  parallel_tasks(std::ssize(rows) * std::ssize(cols), [&](int64_t task) {
    const Range some = rows[task / cols.size()];
    const int64_t col = task % std::ssize(cols);
    multiply_tile({form, dtype, some.count, depth, cols[col].count, out.stride},
                  transposed ? strip(some) : first.with_rows(some).data, panels + (col * panel_bytes),
                  out.row(some.first) + cols[col].first);
  });
}

}  // namespace

void add_product(FloatRows first, FloatRows second, Matrix sum, Buffer& scratch) {
  multiply_unpacked(first, false, second, true, sum, scratch);
}

void multiply_transposed(FloatRows first, FloatRows second, Matrix out, Buffer& scratch) {
  multiply_unpacked(first, true, second, false, out, scratch);
}

}  // namespace tare
