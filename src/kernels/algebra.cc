#include "kernels/algebra.h"

#include <oneapi/dnnl/dnnl.h>

#include <cmath>
#include <ranges>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "kernels/convert.h"

namespace tare {
namespace {

constexpr int64_t kPanel = 64;  // Its triangle is worked on in plain loops, and all else in products.

struct Operand {
  ConstMatrix matrix;
  char form = 'N';  // Or 'T' for transposed.
};

// out = kept x out + factor x first x second
void product(float factor, Operand first, Operand second, float kept, Matrix out) {
  const int64_t depth = first.form == 'N' ? first.matrix.cols : first.matrix.rows;
  if (out.rows == 0 || out.cols == 0 || depth == 0) return;
  expect(dnnl_sgemm(first.form, second.form, out.rows, out.cols, depth, factor, first.matrix.data, first.matrix.stride,
                    second.matrix.data, second.matrix.stride, kept, out.data, out.stride) == dnnl_success);
}

bool factor_panel(Matrix block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t col = 0; col <= row; ++col) {
      double rest = block.row(row)[col];
      for (int64_t i = 0; i < col; ++i) rest -= double{block.row(row)[i]} * block.row(col)[i];
      if (col == row && !(rest > 0 && std::isfinite(rest))) return false;
      block.row(row)[col] = static_cast<float>(col == row ? std::sqrt(rest) : rest / block.row(col)[col]);
    }
  }
  return true;
}

// rows = rows x the inverse of a panel's triangle, or of its transpose.
void divide_by_panel(ConstMatrix lower, char form, Matrix rows) {
  std::vector<float> memory(lower.rows * lower.rows);
  const Matrix inverse{memory.data(), lower.rows, lower.rows};
  for (int64_t row = 0; row < lower.rows; ++row) {
    for (int64_t col = 0; col <= row; ++col) {
      double rest = col == row ? 1 : 0;
      for (int64_t i = col; i < row; ++i) rest -= double{lower.row(row)[i]} * inverse.row(i)[col];
      inverse.row(row)[col] = static_cast<float>(rest / lower.row(row)[row]);
    }
  }
  Buffer before;
  copy_into(rows, before.matrix(rows.rows, rows.cols));
  product(1, {before.matrix(rows.rows, rows.cols)}, {inverse, form}, 0, rows);
}

Range after(Range panel, int64_t size) { return {panel.end(), size - panel.end()}; }

}  // namespace

void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum) {
  product(1, {first, 'T'}, {second}, 1, sum);
}

void add_lower_gram(ConstMatrix rows, Matrix sum) {
  constexpr int64_t kStrip = 384;
  for (const Range strip : cut(rows.cols, kStrip)) {
    add_transposed_product(rows.with_cols(strip), rows.with_cols({0, strip.end()}),
                           sum.with_rows(strip).with_cols({0, strip.end()}));
  }
}

bool factor_cholesky(Matrix symmetric) {
  for (const Range panel : cut(symmetric.rows, kPanel)) {
    const Matrix lower = symmetric.with_rows({panel.first, symmetric.rows - panel.first});
    const ConstMatrix done = lower.with_cols({0, panel.first});
    product(-1, {done}, {done.with_rows({0, panel.count}), 'T'}, 1, lower.with_cols(panel));
    const Matrix triangle = symmetric.with_rows(panel).with_cols(panel);
    if (!factor_panel(triangle)) return false;
    if (panel.end() < symmetric.rows) {
      divide_by_panel(triangle, 'T', symmetric.with_rows(after(panel, symmetric.rows)).with_cols(panel));
    }
  }
  return true;
}

void divide_by_lower(ConstMatrix lower, Matrix rows) {
  const std::vector<Range> panels = cut(lower.rows, kPanel);
  for (const Range panel : panels | std::views::reverse) {
    const Range later = after(panel, lower.rows);
    product(-1, {rows.with_cols(later)}, {lower.with_rows(later).with_cols(panel)}, 1, rows.with_cols(panel));
    divide_by_panel(lower.with_rows(panel).with_cols(panel), 'N', rows.with_cols(panel));
  }
}

void divide_by_factored(ConstMatrix lower, Matrix rows) {
  for (const Range panel : cut(lower.rows, kPanel)) {
    const Range earlier{0, panel.first};
    product(-1, {rows.with_cols(earlier)}, {lower.with_rows(panel).with_cols(earlier), 'T'}, 1, rows.with_cols(panel));
    divide_by_panel(lower.with_rows(panel).with_cols(panel), 'T', rows.with_cols(panel));
  }
  divide_by_lower(lower, rows);
}

}  // namespace tare
