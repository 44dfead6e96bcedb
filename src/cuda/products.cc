// Matrix products and factors, on cuBLAS and cuSOLVER. Both are column-major, so they see each matrix transposed.
#include <algorithm>
#include <cmath>

#include "cuda/view.h"

namespace tare::cuda {
namespace {

// The stride of a single row may be anything, but the libraries refuse one that is below the row's length.
int leading_dimension(const AnyRows& rows) { return static_cast<int>(std::max(rows.stride, rows.cols)); }

bool factor_cholesky(Matrix symmetric) {
  const int64_t size = symmetric.rows;
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  check(cusolverDnXpotrf_bufferSize(solver_handle(), solver_parameters(), CUBLAS_FILL_MODE_UPPER, size, CUDA_R_32F,
                                    symmetric.data, symmetric.stride, CUDA_R_32F, &device_bytes, &host_bytes));
  const Temporary<std::byte> on_device(1, static_cast<int64_t>(device_bytes));
  std::vector<std::byte> on_host(host_bytes);
  const Temporary<int> failed_at(1, 1);
  check(cusolverDnXpotrf(solver_handle(), solver_parameters(), CUBLAS_FILL_MODE_UPPER, size, CUDA_R_32F, symmetric.data,
                         symmetric.stride, CUDA_R_32F, on_device.matrix().data, device_bytes, on_host.data(),
                         host_bytes, failed_at.matrix().data));
  // The last pivot depends on every entry, so it shows any NaN that got through.
  float pivot = 0;
  copy(reinterpret_cast<const std::byte*>(symmetric.row(size - 1) + size - 1), sizeof pivot,
       reinterpret_cast<std::byte*>(&pivot));
  return failed_at.read()[0] == 0 && std::isnormal(pivot);
}

// Transposed, this solves U^T U X = B, where U is L^T.
void cholesky_solve(ConstMatrix lower, Matrix rows) {
  const float one = 1;
  for (const cublasOperation_t form : {CUBLAS_OP_T, CUBLAS_OP_N}) {
    check(cublasStrsm(blas_handle(), CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, form, CUBLAS_DIAG_NON_UNIT,
                      static_cast<int>(rows.cols), static_cast<int>(rows.rows), &one, lower.data,
                      leading_dimension(any_rows(lower)), rows.data, leading_dimension(any_rows(rows))));
  }
}

}  // namespace

// The transpose of a product is that of the operands' transposes, in the other order.
void multiply(const DeviceProduct& product) {
  const auto& [first, second, out, adds, count] = product;
  const int64_t depth = first.transposed ? first.rows.rows : first.rows.cols;
  if (out.first.rows == 0 || out.first.cols == 0 || depth == 0) return;
  const cudaDataType type = first.rows.dtype == DType::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
  const float one = 1;
  const float kept = adds ? 1 : 0;
  check(cublasGemmStridedBatchedEx(blas_handle(), second.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                                   first.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, static_cast<int>(out.first.cols),
                                   static_cast<int>(out.first.rows), static_cast<int>(depth), &one, second.rows.data,
                                   type, leading_dimension(second.rows), second.step, first.rows.data, type,
                                   leading_dimension(first.rows), first.step, &kept, out.first.data, CUDA_R_32F,
                                   leading_dimension(any_rows(out.first)), out.step, static_cast<int>(count),
                                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void add_product_kernels(DeviceKernels& table) {
  table.multiply = multiply;
  table.factor_cholesky = factor_cholesky;
  table.cholesky_solve = cholesky_solve;
}

}  // namespace tare::cuda
