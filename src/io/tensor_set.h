#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/file.h"

namespace tare {

// A model's tensors by name. Each has a reader of its own, so one can be a part of a stored tensor, or be worked out
// from several, with no copy of the model on disk.
class TensorSet {
 public:
  using Reader = std::function<void(int64_t offset, std::span<std::byte> bytes)>;

  struct Tensor {
    TensorInfo info;
    Reader read;
  };

  // A set that has no data can be planned with, and not read.
  explicit TensorSet(Path folder, bool has_data = true) : folder_(std::move(folder)), has_data_(has_data) {}

  const Path& folder() const { return folder_; }
  bool has_data() const { return has_data_; }
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  const TensorInfo* find(const std::string& name) const;
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const;

  // A name that is there already is an Error.
  void add(TensorInfo info, Reader read);
  Tensor take(const std::string& name);
  void rename(const std::function<std::string(const std::string&)>& new_name);

 private:
  void index_name(size_t tensor);

  Path folder_;
  bool has_data_;
  std::vector<TensorInfo> tensors_;
  std::vector<Reader> readers_;  // One per tensor.
  std::unordered_map<std::string, size_t> by_name_;
};

// Makes readers for tensors that can only be worked out a unit at a time, such as an expert or a band of tiles. They
// share the memory of one unit, which serves the reads that end inside it.
class UnitReaders {
 public:
  using Producer = std::function<void(int64_t unit, std::span<std::byte> bytes)>;

  // The last unit may be short.
  TensorSet::Reader make(int64_t total_bytes, int64_t unit_bytes, Producer produce);

 private:
  struct Held {
    std::recursive_mutex mutex;  // Reads run one at a time, so that producers may share scratch memory too.
    int64_t reader = -1;
    int64_t unit = 0;
    Buffer bytes;
  };

  std::shared_ptr<Held> held_ = std::make_shared<Held>();
  int64_t readers_ = 0;
};

}  // namespace tare
