#pragma once

#include <map>
#include <mutex>

#include "base/file.h"
#include "graph/onnx/tensor.h"

namespace tare {

// Keeps tensors in a temporary file. Several threads may use one store at once.
class TensorStore {
 public:
  struct Ticket {
    Tensor outline;  // This has the type and the shape, but no data.
    int64_t offset = 0;
    int64_t capacity = 0;
  };

  explicit TensorStore(const Path& folder) : file_(File::temporary(folder)) {}

  Ticket put(const Tensor& tensor);
  Tensor get(const Ticket& ticket) const;
  void drop(const Ticket& ticket);

 private:
  File file_;
  std::mutex mutex_;
  int64_t end_ = 0;
  std::multimap<int64_t, int64_t> gaps_;  // It maps a free gap's capacity to its offset.
};

}  // namespace tare
