#include "kernels/algebra.h"

#include <cblas.h>
#include <f77blas.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"

namespace tare {
namespace {

blasint narrow(int64_t size) { return static_cast<blasint>(size); }

// A row's result depends only on its own tile of so many rows, and not on how many others come with it.
constexpr int64_t kRowsOfATile = 128;
// Sums and factorizations have square tiles.
constexpr int64_t kLargeTile = 256;

struct Tile {
  Range rows;
  Range cols;
};

enum class Triangle : uint8_t { kBoth, kLower };

// With a triangle, the tiles are those that touch it.
void for_each_tile(ConstMatrix out, int64_t height, int64_t width, Triangle triangle,
                   const std::function<void(const Tile&)>& body, Where where = Where::current()) {
  std::vector<Tile> tiles;
  const std::vector<Range> columns = cut(out.cols, width);
  for (const Range rows : cut(out.rows, height)) {
    for (const Range cols : columns) {
      if (triangle != Triangle::kLower || cols.first < rows.end()) tiles.push_back({rows, cols});
    }
  }
  parallel_tasks(std::ssize(tiles), [&](int64_t task) { body(tiles[task]); }, where);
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

bool factor_block(Matrix symmetric) {
  char triangle = 'U';  // LAPACK's matrices are column-major.
  blasint size = narrow(symmetric.rows);
  blasint stride = narrow(symmetric.stride);
  blasint failed_at = 0;
  parallel_tasks(1, [&](int64_t /*task*/) { spotrf_(&triangle, &size, symmetric.data, &stride, &failed_at); });
  // OpenBLAS lets NaN through, and the last pivot depends on every entry.
  return failed_at == 0 && std::isnormal(symmetric.row(size - 1)[size - 1]);
}

// rows = rows x L^-1, with L transposed if `form` says so. Each step solves a block of columns, and takes their share
// out of all that remain.
void solve_triangular(ConstMatrix lower, CBLAS_TRANSPOSE form, Matrix rows) {
  const bool forwards = form == CblasTrans;
  std::vector<Range> blocks = cut(rows.cols, kLargeTile);
  if (!forwards) std::ranges::reverse(blocks);
  for (const Range block : blocks) {
    const Matrix solved = rows.with_cols(block);
    for_each_tile(solved, kRowsOfATile / 2, block.count, Triangle::kBoth, [&](const Tile& tile) {
      cblas_strsm(CblasRowMajor, CblasRight, CblasLower, form, CblasNonUnit, narrow(tile.rows.count),
                  narrow(block.count), 1, lower.row(block.first) + block.first, narrow(lower.stride),
                  solved.row(tile.rows.first), narrow(rows.stride));
    });
    const Range rest = forwards ? Range{block.end(), rows.cols - block.end()} : Range{0, block.first};
    if (rest.count == 0) break;
    Product{.second_form = forwards ? 'T' : 'N', .kept = 1, .factor = -1}.of(
        solved, forwards ? lower.with_rows(rest).with_cols(block) : lower.with_rows(block).with_cols(rest),
        rows.with_cols(rest));
  }
}

}  // namespace

void multiply(ConstMatrix first, ConstMatrix second, Matrix out) { Product().of(first, second, out); }

void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out) {
  Product{.second_form = 'T'}.of(first, second, out);
}

void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum) {
  Product{.first_form = 'T', .kept = 1}.of(first, second, sum);
}

void add_tile_product(ConstMatrix first, ConstMatrix second, Matrix sum) {
  Product{.first_form = 'T', .kept = 1}.of_tile(first, second, sum, {{0, sum.rows}, {0, sum.cols}});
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
