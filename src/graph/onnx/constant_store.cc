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

// This is the deleter of a tensor in the store.
struct ConstantStore::Lease {
  std::shared_ptr<ConstantStore> store;
  SpillFile::Place place;
  void operator()(std::byte* /*data*/) const { store->file_.release(place); }
};

// One mapping spans all that the file can grow to, since a process may have only 65,530 of them.
ConstantStore::ConstantStore(const Path& folder)
    : file_(folder),
      capacity_(std::min(free_space(folder), kMostMapped) + kGiB),
      pages_(file_.map(capacity_)),
      least_resident_(resident_file_bytes()),
      limiter_([this](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
          limit_resident_pages();
      }) {}

// Dropping a shared mapping's pages loses nothing, so it is safe while other threads read them.
void ConstantStore::limit_resident_pages() {
  const std::scoped_lock lock(limiting_);
  if (resident_file_bytes() < least_resident_ + kResidentBytes) return;
  ::madvise(pages_.get(), capacity_, MADV_DONTNEED);
  least_resident_ = std::min(resident_file_bytes(), least_resident_ + (kResidentBytes / 8));
}

void ConstantStore::limit_paging(const Tensor& tensor) {
  if (const Lease* lease = std::get_deleter<Lease>(tensor.data)) lease->store->limit_resident_pages();
}

Tensor ConstantStore::keep(Tensor tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const bool is_kept =
      std::less_equal()(pages_.get(), bytes.data()) && std::less()(bytes.data(), pages_.get() + capacity_);
  if (std::ssize(bytes) < kSmallestSpilled || is_kept) return tensor;
  const SpillFile::Place place = file_.reserve(std::ssize(bytes));
  if (place.offset + place.capacity > capacity_) return tensor;  // The disk has gained space since it was measured.
  file_.write(place, 0, bytes);
  tensor.data.reset(pages_.get() + place.offset, Lease{shared_from_this(), place});
  return tensor;
}

}  // namespace tare
