// The back end's streams, memory and errors. The library is loaded on its own, so it may use only what is inline in the
// other folders' headers.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cusolverDn.h>

#include "kernels/device_kernels.h"

namespace tare::cuda {

// These throw unless the call has succeeded.
void check(cudaError_t status);
void check(cublasStatus_t status);
void check(cusolverStatus_t status);

// These belong to the calling thread, and the handles queue their work on its stream.
cudaStream_t stream();
cublasHandle_t blas_handle();
cusolverDnHandle_t solver_handle();
cusolverDnParams_t solver_parameters();

// See DeviceRuntime.
std::byte* allocate(int64_t bytes);
void release(std::byte* memory) noexcept;
void copy(const std::byte* from, int64_t bytes, std::byte* to);

void multiply(const DeviceProduct& product);

// Each file of kernels fills in its part of the table.
void add_attention_kernels(DeviceKernels& table);
void add_column_kernels(DeviceKernels& table);
void add_copy_kernels(DeviceKernels& table);
void add_gradient_kernels(DeviceKernels& table);
void add_product_kernels(DeviceKernels& table);
void add_recurrent_kernels(DeviceKernels& table);
void add_rounding_kernels(DeviceKernels& table);
void add_row_kernels(DeviceKernels& table);
void add_softmax_kernels(DeviceKernels& table);
void add_solver_kernels(DeviceKernels& table);

}  // namespace tare::cuda
