// Streams a model that is too large for memory. Its constants lie in a file that is mapped, so that they are used like
// any other tensor, and are paged in as each node needs them.
#pragma once

#include <mutex>
#include <thread>

#include "base/sizes.h"
#include "base/spill_file.h"
#include "graph/onnx/tensor.h"

namespace tare {

// Several threads may use one store at once. It lives as long as any of its tensors.
class ConstantStore : public std::enable_shared_from_this<ConstantStore> {
 public:
  // Once about this many bytes have been paged in, the process lets go of them. The page cache may still keep them.
  static constexpr int64_t kResidentBytes = 32 * kMiB;

  explicit ConstantStore(const Path& folder);

  // Returns a read-only copy in the file. A small tensor, or one that is there already, is returned as it is.
  Tensor keep(Tensor tensor);

  // Lets go of the pages of the tensor's store, if it has one and they are too many. A thread does so each millisecond,
  // but a fast pass over all constants outruns it on a busy machine, and so calls this for each.
  static void limit_paging(const Tensor& tensor);

 private:
  struct Lease;
  void limit_resident_pages();

  SpillFile file_;
  int64_t capacity_;
  std::shared_ptr<std::byte> pages_;
  std::mutex limiting_;
  int64_t least_resident_;  // This many bytes of mapped files are others', such as the libraries'.
  std::jthread limiter_;
};

}  // namespace tare
