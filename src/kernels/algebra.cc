#include "kernels/algebra.h"

#include <cblas.h>
#include <f77blas.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"
#include "kernels/tile_product.h"

namespace tare {
namespace {

blasint narrow(int64_t size) { return static_cast<blasint>(size); }

ConstMatrix as_matrix(FloatRows rows) { return {reinterpret_cast<const float*>(rows.data), rows.rows, rows.cols}; }

// A row's result depends only on its own tile of so many rows, and not on how many others come with it.
constexpr int64_t kRowsOfATile = 128;
// Sums and factorizations have square tiles.
constexpr int64_t kLargeTile = 256;

struct Tile {
  Range rows;
  Range cols;
};

enum class Triangle : uint8_t { kBoth, kUpper, kLower };

// With a triangle, the tiles are those that touch it.
void for_each_tile(ConstMatrix out, int64_t height, int64_t width, Triangle triangle,
                   const std::function<void(const Tile&)>& body) {
  std::vector<Tile> tiles;
  const std::vector<Range> columns = cut(out.cols, width);
  for (const Range rows : cut(out.rows, height)) {
    for (const Range cols : columns) {
      if (triangle == Triangle::kUpper && rows.first >= cols.end()) continue;
      if (triangle != Triangle::kLower || cols.first < rows.end()) tiles.push_back({rows, cols});
    }
  }
  parallel_tasks(std::ssize(tiles), [&](int64_t task) { body(tiles[task]); });
}

// out = kept x out + factor x first x second, where an operand whose form is 'T' is transposed.
struct Product {
  char first_form = 'N';
  char second_form = 'N';
  float kept = 0;
  float factor = 1;

  void of_tile(ConstMatrix first, ConstMatrix second, Matrix out, const Tile& tile) const {
    const ConstMatrix left = first_form == 'T' ? first.with_cols(tile.rows) : first.with_rows(tile.rows);
    const ConstMatrix right = second_form == 'T' ? second.with_rows(tile.cols) : second.with_cols(tile.cols);
    const int64_t depth = first_form == 'T' ? first.rows : first.cols;
    if (depth == 0) return;
    expect(dnnl::sgemm(first_form, second_form, tile.rows.count, tile.cols.count, depth, factor, left.data, left.stride,
                       right.data, right.stride, kept, out.row(tile.rows.first) + tile.cols.first,
                       out.stride) == dnnl::status::success);
  }

  void of(ConstMatrix first, ConstMatrix second, Matrix out) const {
    if (const DeviceKernels* device = kernels_for(out.data)) {
      expect(factor == 1);
      return device->multiply(
          {{any_rows(first), first_form == 'T'}, {any_rows(second), second_form == 'T'}, {out, 0}, kept != 0});
    }
    for_each_tile(out, kRowsOfATile, 2 * kLargeTile, Triangle::kBoth,
                  [&](const Tile& tile) { of_tile(first, second, out, tile); });
  }
};

// cuBLAS has no symmetric product of BF16, so a triangle is taken as a few strips that start at the diagonal.
void add_products_on(const DeviceKernels& device, FloatRows first, FloatRows second, Matrix sum, Triangle triangle) {
  constexpr int64_t kStrip = 2048;
  const auto columns = [](FloatRows all, Range some) {
    return AnyRows{all.dtype, all.at(some.first), all.rows, some.count, all.cols};
  };
  for (const Range rows : cut(sum.rows, triangle == Triangle::kUpper ? kStrip : sum.rows)) {
    const Range cols{rows.first, sum.cols - rows.first};
    device.multiply(
        {{columns(first, rows), true}, {columns(second, cols)}, {sum.with_rows(rows).with_cols(cols), 0}, true});
  }
}

void add_products(FloatRows first, FloatRows second, Matrix sum, Triangle triangle, Buffer& strips) {
  if (first.rows == 0 || sum.rows == 0 || sum.cols == 0) return;
  if (const DeviceKernels* device = kernels_for(sum.data))
    return add_products_on(*device, first, second, sum, triangle);
  if (first.dtype == DType::kF32) {
    return for_each_tile(sum, kLargeTile, kLargeTile, triangle, [&](const Tile& tile) {
      Product{.first_form = 'T', .kept = 1}.of_tile(as_matrix(first), as_matrix(second), sum, tile);
    });
  }
  // Many tiles read each strip of an operand, so the strips are first brought into the form that products read.
  const std::vector<Range> rows = cut(sum.rows, kLargeTile);
  const std::vector<Range> cols = cut(sum.cols, kLargeTile);
  const int64_t left_step = round_up(first.rows * rows[0].count * dtype_bytes(first.dtype), 64);
  const int64_t right_step = std::max(packed_tile_bytes(first.dtype, first.rows, cols[0].count),
                                      packed_tile_bytes(first.dtype, first.rows, cols.back().count));
  std::byte* const left = strips.resize((left_step * std::ssize(rows)) + (right_step * std::ssize(cols))).data();
  std::byte* const right = left + (left_step * std::ssize(rows));
  parallel_tasks(std::ssize(rows) + std::ssize(cols), [&](int64_t task) {
    const int64_t col = task - std::ssize(rows);
    col < 0 ? transpose_tile(first, rows[task], left + (task * left_step))
            : pack_tile(second, cols[col], right + (col * right_step));
  });
  std::map<std::pair<int64_t, int64_t>, TileProduct> products;
  for (const int64_t height : {rows[0].count, rows.back().count}) {
    for (const int64_t width : {cols[0].count, cols.back().count}) {
      products.try_emplace({height, width},
                           TileShape{TileShape::Form::kPackedSum, first.dtype, height, first.rows, width, sum.stride});
    }
  }
  for_each_tile(sum, kLargeTile, kLargeTile, triangle, [&](const Tile& tile) {
    products.at({tile.rows.count, tile.cols.count})
        .run(left + (tile.rows.first / kLargeTile * left_step), right + (tile.cols.first / kLargeTile * right_step),
             sum.row(tile.rows.first) + tile.cols.first);
  });
}

bool factor_block(Matrix symmetric) {
  char triangle = 'U';  // LAPACK's matrices are column-major.
  blasint size = narrow(symmetric.rows);
  blasint stride = narrow(symmetric.stride);
  blasint failed_at = 0;
  parallel_tasks(1, [&](int64_t /*task*/) { spotrf_(&triangle, &size, symmetric.data, &stride, &failed_at); });
  // OpenBLAS lets NaN through, and the last pivot depends on every entry.
  return failed_at == 0 && std::isnormal(symmetric.row(size - 1)[size - 1]);
}

// rows = rows x L^-1, with L transposed if `form` says so. All but the diagonal blocks are matrix products.
void solve_triangular(ConstMatrix lower, CBLAS_TRANSPOSE form, Matrix rows) {
  const bool forwards = form == CblasTrans;
  std::vector<Range> blocks = cut(rows.cols, kLargeTile);
  if (!forwards) std::ranges::reverse(blocks);
  for_each_tile(rows, kRowsOfATile, rows.cols, Triangle::kBoth, [&](const Tile& tile) {
    const Matrix own = rows.with_rows(tile.rows);
    for (const Range block : blocks) {
      const Range solved = forwards ? Range{0, block.first} : Range{block.end(), own.cols - block.end()};
      Product{.second_form = forwards ? 'T' : 'N', .kept = 1, .factor = -1}.of_tile(
          own.with_cols(solved), forwards ? lower.with_cols(solved) : lower.with_rows(solved), own,
          {{0, own.rows}, block});
      cblas_strsm(CblasRowMajor, CblasRight, CblasLower, form, CblasNonUnit, narrow(own.rows), narrow(block.count), 1,
                  lower.row(block.first) + block.first, narrow(lower.stride), own.data + block.first,
                  narrow(own.stride));
    }
  });
}

}  // namespace

void multiply(ConstMatrix first, ConstMatrix second, Matrix out) { Product().of(first, second, out); }

void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out) {
  Product{.second_form = 'T'}.of(first, second, out);
}

void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum) {
  Product{.first_form = 'T', .kept = 1}.of(first, second, sum);
}

void add_transposed_product(FloatRows first, FloatRows second, Matrix sum, Buffer& scratch) {
  add_products(first, second, sum, Triangle::kBoth, scratch);
}

void add_upper_gram(FloatRows rows, Matrix sum, Buffer& scratch) {
  add_products(rows, rows, sum, Triangle::kUpper, scratch);
}

std::vector<float> diagonal_of(ConstMatrix square) {
  std::vector<float> diagonal(square.rows);
  copy_into({square.data, square.rows, 1, square.stride + 1}, {diagonal.data(), square.rows, 1});
  return diagonal;
}

// Each step factors a block of columns, and takes their share out of all later ones.
bool factor_cholesky(Matrix symmetric) {
  if (const DeviceKernels* device = kernels_for(symmetric.data)) return device->factor_cholesky(symmetric);
  for (const Range block : cut(symmetric.rows, kLargeTile)) {
    const Matrix pivots = symmetric.with_rows(block).with_cols(block);
    if (!factor_block(pivots)) return false;
    const Range later{block.end(), symmetric.rows - block.end()};
    if (later.count == 0) break;
    const Matrix panel = symmetric.with_rows(later).with_cols(block);
    solve_triangular(pivots, CblasTrans, panel);
    const Matrix rest = symmetric.with_rows(later).with_cols(later);
    for_each_tile(rest, kLargeTile, kLargeTile, Triangle::kLower, [&](const Tile& tile) {
      Product{.second_form = 'T', .kept = 1, .factor = -1}.of_tile(panel, panel, rest, tile);
    });
  }
  return true;
}

void invert_triangular(ConstMatrix lower, Matrix inverse) {
  for (int64_t row = 0; row < inverse.rows; ++row) {
    std::fill_n(inverse.row(row), inverse.cols, 0.0F);
    inverse.row(row)[row] = 1;
  }
  solve_triangular(lower, CblasNoTrans, inverse);
}

void cholesky_solve(ConstMatrix lower, Matrix rows) {
  if (const DeviceKernels* device = kernels_for(rows.data)) return device->cholesky_solve(lower, rows);
  solve_triangular(lower, CblasTrans, rows);
  solve_triangular(lower, CblasNoTrans, rows);
}

}  // namespace tare
