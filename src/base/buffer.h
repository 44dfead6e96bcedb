#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/device.h"
#include "base/matrix.h"

namespace tare {

// Aligned, uninitialised memory that is meant to be reused, since page faults on fresh memory cost as much as the
// fastest kernels. Large buffers are mapped, so that freeing one returns it to the system.
class Buffer {
 public:
  // The contents are lost whenever the buffer has to grow or to move. A null device stands for the host.
  std::span<std::byte> resize(int64_t bytes, const Device* device = nullptr);
  std::span<std::byte> bytes() const { return {memory_.get(), static_cast<size_t>(size_)}; }

  template <class T>
  T* array(int64_t count, const Device* device = nullptr) {
    return reinterpret_cast<T*>(resize(count * static_cast<int64_t>(sizeof(T)), device).data());
  }
  Matrix matrix(int64_t rows, int64_t cols, const Device* device = nullptr) {
    return {array<float>(rows * cols, device), rows, cols};
  }
  // The matrix lies where this thread computes: on its GPU, or else on the host.
  Matrix device_matrix(int64_t rows, int64_t cols) { return matrix(rows, cols, current_device()); }
  // The matrix has the other's shape, and lies where that one does.
  Matrix matrix_like(ConstMatrix other) { return matrix(other.rows, other.cols, device_of(other.data)); }

 private:
  struct Release {
    int64_t capacity;
    const DeviceRuntime* runtime;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{0, nullptr}};
  int64_t size_ = 0;
};

}  // namespace tare
