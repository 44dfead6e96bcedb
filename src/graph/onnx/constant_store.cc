#include "graph/onnx/constant_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

namespace tare {
namespace {

constexpr int64_t kSmallestSpilled = 64 * kKiB;
constexpr int64_t kMostMapped = 16 * 1024 * kGiB;  // This is an eighth of the address space.

// Returns how much of all mapped files is resident in this process.
int64_t resident_file_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

// One mapping spans all that the file can grow to, since a process may have only 65,530 of them.
ConstantStore::ConstantStore(const Path& folder)
    : file_(folder),
      capacity_(std::min(free_space(folder), kMostMapped) + kGiB),
      pages_(file_.map(capacity_)),
      limiter_([this](const std::stop_token& stop) { limit_resident_pages(stop); }) {}

// Dropping a shared mapping's pages loses nothing, so it is safe while other threads read them.
void ConstantStore::limit_resident_pages(const std::stop_token& stop) const {
  for (int64_t least = resident_file_bytes(); !stop.stop_requested();) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (resident_file_bytes() < least + kResidentBytes) continue;
    ::madvise(pages_.get(), capacity_, MADV_DONTNEED);
    least = std::min(resident_file_bytes(), least + kResidentBytes / 8);
  }
}

Tensor ConstantStore::keep(Tensor tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const bool is_kept =
      std::less_equal()(pages_.get(), bytes.data()) && std::less()(bytes.data(), pages_.get() + capacity_);
  if (std::ssize(bytes) < kSmallestSpilled || is_kept) return tensor;
  const SpillFile::Place place = file_.reserve(std::ssize(bytes));
  if (place.offset + place.capacity > capacity_) return tensor;  // The disk has gained space since it was measured.
  file_.write(place, 0, bytes);
  tensor.data.reset(pages_.get() + place.offset,
                    [store = shared_from_this(), place](std::byte*) { store->file_.release(place); });
  return tensor;
}

}  // namespace tare
