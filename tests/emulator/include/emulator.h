// An emulated GPU, on which the whole CUDA back end runs on the host. It is as strict as it can be:
// - The addresses that it hands out are not mapped, so the host crashes if it touches one.
// - Kernels and copies run only when their stream is waited for, and fresh memory holds NaN.
// - Every access of a kernel is checked against its matrix, and every matrix against the live allocations.
// docs/development.md lists the variables that set its devices and their faults.
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace tare::emulator {

[[noreturn]] void crash(const char* cause);

// Returns where the host keeps these bytes of the device.
void* host_address(const void* address, int64_t bytes);

template <class T>
T* host_array(T* address, int64_t count) {
  return static_cast<T*>(host_address(address, count * int64_t{sizeof(T)}));
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

// Returns the number in TARE_EMULATED_ + name.
int64_t setting(const char* name, int64_t usual);

}  // namespace tare::emulator
