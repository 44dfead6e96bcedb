#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "io/safetensors.h"

namespace tare {

// The tensors of a model's folder, in one file or in the shards that its index names. Every header is checked on
// opening. Data is read, never mapped, so a file that shrinks is an error and not a crash.
class ShardReader {
 public:
  explicit ShardReader(const Path& folder);

  const Path& folder() const { return folder_; }
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  const TensorInfo* find(const std::string& name) const;
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const;

  void rename(const std::function<std::string(const std::string&)>& new_name);

 private:
  struct Location {
    size_t file;
    int64_t offset;
  };

  void add_file(const Path& path);
  void add_shards(const Path& index_path);
  void index_name(size_t tensor);

  Path folder_;
  std::vector<File> files_;
  std::vector<TensorInfo> tensors_;
  std::vector<Location> locations_;  // One per tensor.
  std::unordered_map<std::string, size_t> by_name_;
};

}  // namespace tare
