#include "graph/inputs/tensor_store.h"

namespace tare {

TensorStore::Ticket TensorStore::put(const Tensor& tensor) {
  Ticket ticket{.outline = tensor, .capacity = std::ssize(tensor.bytes())};
  ticket.outline.data.reset();
  if (ticket.capacity == 0) return ticket;
  {
    const std::scoped_lock lock(mutex_);
    const auto gap = gaps_.lower_bound(ticket.capacity);
    if (gap != gaps_.end() && gap->first <= 4 * ticket.capacity) {
      std::tie(ticket.capacity, ticket.offset) = *gap;
      gaps_.erase(gap);
    } else {
      ticket.offset = end_;
      end_ += ticket.capacity;
    }
  }
  file_.write(ticket.offset, tensor.bytes());
  return ticket;
}

Tensor TensorStore::get(const Ticket& ticket) const {
  if (ticket.outline.foreign) return ticket.outline;
  const Tensor tensor = Tensor::allocate(ticket.outline.type, ticket.outline.shape);
  file_.read(ticket.offset, tensor.bytes());
  return tensor;
}

void TensorStore::drop(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket.capacity > 0) gaps_.emplace(ticket.capacity, ticket.offset);
}

}  // namespace tare
