// cuBLAS and cuSOLVER by their documented conventions, on OpenBLAS. All matrices are column-major.
#include <cblas.h>
#include <cusolverDn.h>
#include <emulator.h>
#include <f77blas.h>

#include <deque>
#include <mutex>
#include <vector>

struct EmulatedHandle {
  cudaStream_t stream = nullptr;
};

namespace {

using tare::emulator::crash;
using tare::emulator::enqueue;
using tare::emulator::host_array;

EmulatedHandle* new_handle() {
  static std::mutex mutex;
  static std::deque<EmulatedHandle> handles;
  const std::scoped_lock lock(mutex);
  return &handles.emplace_back();
}

cublasStatus_t status_of(cudaError_t error) {
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

CBLAS_TRANSPOSE cblas_form(cublasOperation_t form) { return form == CUBLAS_OP_T ? CblasTrans : CblasNoTrans; }

int64_t extent_of(int64_t rows, int64_t cols, int64_t leading) {
  if (leading < rows) crash("a leading dimension is too small");
  return ((cols - 1) * leading) + rows;
}

// One of a product's operands, which is [rows, cols] once its form has been applied.
class Operand {
 public:
  Operand(const void* data, cudaDataType type, cublasOperation_t form, int rows, int cols, int leading, int64_t step,
          int count)
      : step_(step), extent_(form == CUBLAS_OP_T ? extent_of(cols, rows, leading) : extent_of(rows, cols, leading)) {
    const int64_t all = ((count - 1) * step) + extent_;
    if (type == CUDA_R_32F) wide_ = host_array(static_cast<const float*>(data), all);
    if (type == CUDA_R_16BF) narrow_ = host_array(static_cast<const uint16_t*>(data), all);
  }

  const float* matrix(int index, std::vector<float>& memory) const {
    if (wide_ != nullptr) return wide_ + (index * step_);
    memory.resize(extent_);
    for (int64_t i = 0; i < extent_; ++i) memory[i] = __uint_as_float(uint32_t{narrow_[(index * step_) + i]} << 16);
    return memory.data();
  }

 private:
  int64_t step_;
  int64_t extent_;
  const float* wide_ = nullptr;
  const uint16_t* narrow_ = nullptr;
};

}  // namespace

const char* cublasGetStatusName(cublasStatus_t /*status*/) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new_handle();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form,
                                          int m, int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_step, const void* b, cudaDataType b_type, int ldb,
                                          long long b_step, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_step, int count, cublasComputeType_t /*compute*/,
                                          cublasGemmAlgo_t /*algorithm*/) {
  if (a_type != b_type || c_type != CUDA_R_32F) crash("a product has types that the back end should not use");
  const Operand left(a, a_type, a_form, m, k, lda, a_step, count);
  const Operand right(b, b_type, b_form, k, n, ldb, b_step, count);
  float* out = host_array(static_cast<float*>(c), ((count - 1) * c_step) + extent_of(m, n, ldc));
  const float factor = *static_cast<const float*>(alpha) * (tare::emulator::setting("MISCOMPUTES", 0) != 0 ? 1.05F : 1);
  return status_of(enqueue(handle->stream, [=, kept = *static_cast<const float*>(beta)] {
    std::vector<float> left_memory;
    std::vector<float> right_memory;
    for (int i = 0; i < count; ++i) {
      cblas_sgemm(CblasColMajor, cblas_form(a_form), cblas_form(b_form), m, n, k, factor, left.matrix(i, left_memory),
                  lda, right.matrix(i, right_memory), ldb, kept, out + (i * c_step), ldc);
    }
  }));
}

cublasStatus_t cublasStrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t triangle,
                           cublasOperation_t form, cublasDiagType_t diagonal, int m, int n, const float* alpha,
                           const float* a, int lda, float* b, int ldb) {
  const int size = side == CUBLAS_SIDE_LEFT ? m : n;
  a = host_array(a, extent_of(size, size, lda));
  b = host_array(b, extent_of(m, n, ldb));
  return status_of(enqueue(handle->stream, [=, factor = *alpha] {
    cblas_strsm(CblasColMajor, side == CUBLAS_SIDE_LEFT ? CblasLeft : CblasRight,
                triangle == CUBLAS_FILL_MODE_UPPER ? CblasUpper : CblasLower, cblas_form(form),
                diagonal == CUBLAS_DIAG_UNIT ? CblasUnit : CblasNonUnit, m, n, factor, a, lda, b, ldb);
  }));
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  *handle = new_handle();
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t* parameters) {
  *parameters = new_handle();
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t /*handle*/, cusolverDnParams_t /*parameters*/,
                                             cublasFillMode_t /*triangle*/, int64_t n, cudaDataType /*type*/,
                                             const void* /*a*/, int64_t /*lda*/, cudaDataType /*compute*/,
                                             size_t* device_bytes, size_t* host_bytes) {
  *device_bytes = *host_bytes = n;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t /*parameters*/,
                                  cublasFillMode_t triangle, int64_t n, cudaDataType /*type*/, void* a, int64_t lda,
                                  cudaDataType /*compute*/, void* on_device, size_t /*device_bytes*/, void* /*on_host*/,
                                  size_t /*host_bytes*/, int* info) {
  tare::emulator::host_address(on_device, n);
  float* matrix = host_array(static_cast<float*>(a), extent_of(n, n, lda));
  const cudaError_t error = enqueue(handle->stream, [=, failed_at = host_array(info, 1)] {
    char letter = triangle == CUBLAS_FILL_MODE_UPPER ? 'U' : 'L';
    auto size = static_cast<blasint>(n);
    auto leading = static_cast<blasint>(lda);
    spotrf_(&letter, &size, matrix, &leading, failed_at);
  });
  return error == cudaSuccess ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_EXECUTION_FAILED;
}
