// Streams a model that is too large for memory. Its constants lie in a file that is mapped, so that they are used like
// any other tensor, and are paged in as each node needs them.
#pragma once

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

 private:
  void limit_resident_pages(const std::stop_token& stop) const;

  SpillFile file_;
  int64_t capacity_;
  std::shared_ptr<std::byte> pages_;
  std::jthread limiter_;
};

}  // namespace tare
