#include "io/tensor_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tare {

const TensorInfo* TensorSet::find(const std::string& name) const {
  const auto entry = by_name_.find(name);
  return entry != by_name_.end() ? &tensors_[entry->second] : nullptr;
}

void TensorSet::read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const {
  const size_t tensor = by_name_.at(name);
  expect(has_data_ && offset >= 0 && offset + std::ssize(bytes) <= tensors_[tensor].bytes());
  readers_[tensor](offset, bytes);
}

void TensorSet::add(TensorInfo info, Reader read) {
  tensors_.push_back(std::move(info));
  readers_.push_back(std::move(read));
  index_name(tensors_.size() - 1);
}

TensorSet::Tensor TensorSet::take(const std::string& name) {
  const size_t place = by_name_.at(name);
  std::swap(tensors_[place], tensors_.back());
  std::swap(readers_[place], readers_.back());
  by_name_[tensors_[place].name] = place;
  Tensor tensor{std::move(tensors_.back()), std::move(readers_.back())};
  by_name_.erase(tensor.info.name);
  tensors_.pop_back();
  readers_.pop_back();
  return tensor;
}

void TensorSet::rename(const std::function<std::string(const std::string&)>& new_name) {
  by_name_.clear();
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    tensors_[tensor].name = new_name(tensors_[tensor].name);
    index_name(tensor);
  }
}

void TensorSet::index_name(size_t tensor) {
  const auto [entry, added] = by_name_.emplace(tensors_[tensor].name, tensor);
  if (added) return;
  throw Error({.file = tensors_[tensor].file,
               .place = tensors_[tensor].name,
               .cause = fmt::format("it is stored a second time, in {}", tensors_[entry->second].file),
               .remedy = "take all shards from one revision of the model"});
}

TensorSet::Reader UnitReaders::make(int64_t total_bytes, int64_t unit_bytes, Producer produce) {
  return
      [=, held = held_, reader = readers_++, produce = std::move(produce)](int64_t offset, std::span<std::byte> bytes) {
        const std::scoped_lock lock(held->mutex);
        while (!bytes.empty()) {
          const int64_t unit = offset / unit_bytes;
          const int64_t size = std::min(unit_bytes, total_bytes - (unit * unit_bytes));
          const int64_t count = std::min(std::ssize(bytes), size - (offset % unit_bytes));
          if (count == size) {
            produce(unit, bytes.first(count));
          } else {
            if (held->reader != reader || held->unit != unit) {
              held->reader = -1;
              produce(unit, held->bytes.resize(size));
              held->reader = reader;
              held->unit = unit;
            }
            std::ranges::copy(held->bytes.bytes().subspan(offset % unit_bytes, count), bytes.begin());
          }
          offset += count;
          bytes = bytes.subspan(count);
        }
      };
}

}  // namespace tare
