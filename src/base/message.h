#pragma once

#include <cstddef>
#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace tare {

template <class T>
concept PlainValue = std::is_trivially_copyable_v<T> && !std::ranges::range<T>;

// Serializes values for other MPI ranks, or for a later run. They are taken in the order in which they were put.
class Message {
 public:
  Message() = default;
  explicit Message(std::string bytes) : bytes_(std::move(bytes)) {}

  const std::string& bytes() const { return bytes_; }
  bool is_empty() const { return taken_ == bytes_.size(); }

  template <class... Values>
  void put(const Values&... values) {
    (put_one(values), ...);
  }
  template <class... Values>
  void take(Values&... values) {
    (take_one(values), ...);
  }

 private:
  void append(const void* data, size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }
  void extract(void* data, size_t size) {
    expect(size <= bytes_.size() - taken_);
    if (size > 0) std::memcpy(data, &bytes_[taken_], size);
    taken_ += size;
  }

  void put_one(const PlainValue auto& value) { append(&value, sizeof value); }
  void put_one(const std::ranges::contiguous_range auto& list) {
    put_one(list.size());
    append(list.data(), std::span(list).size_bytes());
  }
  void take_one(PlainValue auto& value) { extract(&value, sizeof value); }
  // A span must already have the right size.
  void take_one(std::ranges::contiguous_range auto& list) {
    size_t size = 0;
    take_one(size);
    if constexpr (requires { list.resize(size); }) list.resize(size);
    expect(list.size() == size);
    extract(list.data(), std::span(list).size_bytes());
  }

  std::string bytes_;
  size_t taken_ = 0;
};

}  // namespace tare
