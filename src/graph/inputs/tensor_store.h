#pragma once

#include <map>
#include <mutex>

#include "base/file.h"
#include "graph/onnx/tensor.h"

namespace tare {

// Tensors that wait in a temporary file. Safe from several threads at once.
class TensorStore {
 public:
  struct Ticket {
    Tensor outline;  // Without its data.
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
  std::multimap<int64_t, int64_t> gaps_;  // Offsets by capacity.
};

}  // namespace tare
