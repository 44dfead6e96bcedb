#include "base/buffer.h"

#include <sys/mman.h>

#include <new>

#include "base/sizes.h"

namespace tare {
namespace {

constexpr std::align_val_t kAlignment{64};
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kMappedFrom = INT64_MAX;  // The sanitizer watches only the heap.
#else
constexpr int64_t kMappedFrom = 256 * kKiB;
#endif

std::byte* allocate(int64_t bytes) {
  if (bytes < kMappedFrom) return static_cast<std::byte*>(::operator new(bytes, kAlignment));
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

}  // namespace

void Buffer::Release::operator()(std::byte* memory) const {
  if (runtime != nullptr) {
    runtime->release(memory);
  } else if (capacity < kMappedFrom) {
    ::operator delete(memory, kAlignment);
  } else {
    ::munmap(memory, capacity);
  }
}

std::span<std::byte> Buffer::resize(int64_t bytes, const Device* device) {
  const DeviceRuntime* runtime = device != nullptr ? device->runtime : nullptr;
  if (!memory_ || bytes > memory_.get_deleter().capacity || runtime != memory_.get_deleter().runtime) {
    memory_.reset();
    memory_ = {runtime != nullptr ? runtime->allocate(bytes) : allocate(bytes), Release{bytes, runtime}};
  }
  size_ = bytes;
  return this->bytes();
}

}  // namespace tare
