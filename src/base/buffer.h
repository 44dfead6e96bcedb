#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/matrix.h"

namespace tare {

// Aligned, uninitialised memory that is meant to be reused, since page faults on fresh memory cost as much as the
// fastest kernels. Large buffers are mapped, so that freeing one returns it to the system.
class Buffer {
 public:
  // The contents are lost whenever the buffer has to grow.
  std::span<std::byte> resize(int64_t bytes);
  std::span<std::byte> bytes() const { return {memory_.get(), static_cast<size_t>(size_)}; }

  template <class T>
  T* array(int64_t count) {
    return reinterpret_cast<T*>(resize(count * static_cast<int64_t>(sizeof(T))).data());
  }
  Matrix matrix(int64_t rows, int64_t cols) { return {array<float>(rows * cols), rows, cols}; }

 private:
  struct Release {
    int64_t capacity;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{0}};
  int64_t size_ = 0;
};

}  // namespace tare
