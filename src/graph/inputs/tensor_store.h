#pragma once

#include "base/spill_file.h"
#include "graph/onnx/tensor.h"

namespace tare {

// Keeps tensors on disk. Several threads may use one store at once.
class TensorStore {
 public:
  struct Ticket {
    Tensor outline;  // This has the type and the shape, but no data.
    SpillFile::Place place;
  };

  explicit TensorStore(const Path& folder) : file_(folder) {}

  Ticket put(const Tensor& tensor) {
    Ticket ticket{tensor, file_.reserve(std::ssize(tensor.bytes()))};
    ticket.outline.data.reset();
    file_.write(ticket.place, 0, tensor.bytes());
    return ticket;
  }
  Tensor get(const Ticket& ticket) const {
    if (ticket.outline.foreign) return ticket.outline;
    const Tensor tensor = Tensor::allocate(ticket.outline.type, ticket.outline.shape);
    file_.read(ticket.place, 0, tensor.bytes());
    return tensor;
  }
  void drop(const Ticket& ticket) { file_.release(ticket.place); }

 private:
  SpillFile file_;
};

}  // namespace tare
