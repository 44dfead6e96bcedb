#include "kernels/algebra.h"

#include <cblas.h>
#include <f77blas.h>

#include <algorithm>
#include <cmath>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

blasint narrow(int64_t size) { return static_cast<blasint>(size); }

ConstMatrix as_matrix(FloatRows rows) { return {reinterpret_cast<const float*>(rows.data), rows.rows, rows.cols}; }

// out = kept x out + first x second, with the first transposed if its form is 'T'.
void product(ConstMatrix first, char form, ConstMatrix second, float kept, Matrix out) {
  if (out.rows == 0 || out.cols == 0 || second.rows == 0) return;
  expect(dnnl::sgemm(form, 'N', out.rows, out.cols, second.rows, 1, first.data, first.stride, second.data,
                     second.stride, kept, out.data, out.stride) == dnnl::status::success);
}

// sum += transposed first x second, for as many columns of each, from the given ones on, as the sum has room for.
void add_bf16_product(FloatRows first, int64_t first_col, FloatRows second, int64_t second_col, Matrix sum) {
  using dnnl::memory;
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(kEngine);
  const memory::desc left({sum.rows, first.rows}, memory::data_type::bf16, memory::dims{1, first.cols});
  const memory::desc right({second.rows, sum.cols}, memory::data_type::bf16, memory::dims{second.cols, 1});
  const memory::desc out({sum.rows, sum.cols}, memory::data_type::f32, memory::dims{sum.stride, 1});
  dnnl::post_ops adding;
  adding.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(adding);
  dnnl::matmul({kEngine, left, right, out, attributes})
      .execute(stream, {{DNNL_ARG_SRC, {left, kEngine, const_cast<std::byte*>(first.at(first_col))}},
                        {DNNL_ARG_WEIGHTS, {right, kEngine, const_cast<std::byte*>(second.at(second_col))}},
                        {DNNL_ARG_DST, {out, kEngine, sum.data}}});
  stream.wait();
}

// rows = rows x L^-1, with L transposed if `form` says so.
void solve_triangular(ConstMatrix lower, CBLAS_TRANSPOSE form, Matrix rows) {
  cblas_strsm(CblasRowMajor, CblasRight, CblasLower, form, CblasNonUnit, narrow(rows.rows), narrow(rows.cols), 1,
              lower.data, narrow(lower.stride), rows.data, narrow(rows.stride));
}

}  // namespace

void multiply(ConstMatrix first, ConstMatrix second, Matrix out) { product(first, 'N', second, 0, out); }

void multiply_by_transposed(ConstMatrix first, ConstMatrix second, Matrix out) {
  expect(dnnl::sgemm('N', 'T', out.rows, out.cols, first.cols, 1, first.data, first.stride, second.data, second.stride,
                     0, out.data, out.stride) == dnnl::status::success);
}

void add_transposed_product(ConstMatrix first, ConstMatrix second, Matrix sum) { product(first, 'T', second, 1, sum); }

void add_transposed_product(FloatRows first, FloatRows second, Matrix sum) {
  if (first.dtype == DType::kBf16) {
    add_bf16_product(first, 0, second, 0, sum);
  } else {
    add_transposed_product(as_matrix(first), as_matrix(second), sum);
  }
}

void add_upper_gram(FloatRows rows, Matrix sum) {
  if (rows.dtype == DType::kF32) {
    cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, narrow(rows.cols), narrow(rows.rows), 1, as_matrix(rows).data,
                narrow(rows.cols), 1, sum.data, narrow(sum.stride));
    return;
  }
  // Each strip has a shape of its own, for which oneDNN generates and keeps code.
  constexpr int64_t kMostStrips = 12;
  for (const Range strip : cut(rows.cols, round_up(divide_up(rows.cols, kMostStrips), 256))) {
    add_bf16_product(rows, strip.first, rows, strip.first,
                     sum.with_rows(strip).with_cols({strip.first, rows.cols - strip.first}));
  }
}

std::vector<float> diagonal_of(ConstMatrix square) {
  std::vector<float> diagonal(square.rows);
  for (int64_t i = 0; i < square.rows; ++i) diagonal[i] = square.row(i)[i];
  return diagonal;
}

bool factor_cholesky(Matrix symmetric) {
  char triangle = 'U';  // LAPACK's matrices are column-major.
  blasint size = narrow(symmetric.rows);
  blasint stride = narrow(symmetric.stride);
  blasint failed_at = 0;
  spotrf_(&triangle, &size, symmetric.data, &stride, &failed_at);
  // OpenBLAS lets NaN through, and the last pivot depends on every entry.
  return failed_at == 0 && std::isnormal(symmetric.row(size - 1)[size - 1]);
}

void invert_triangular(ConstMatrix lower, Matrix inverse) {
  for (int64_t row = 0; row < inverse.rows; ++row) {
    std::fill_n(inverse.row(row), inverse.cols, 0.0F);
    inverse.row(row)[row] = 1;
  }
  solve_triangular(lower, CblasNoTrans, inverse);
}

void cholesky_solve(ConstMatrix lower, Matrix rows) {
  solve_triangular(lower, CblasTrans, rows);
  solve_triangular(lower, CblasNoTrans, rows);
}

}  // namespace tare
