// Writes shards of safetensors or GGUF whose offsets are planned in advance, so that ranks and resumed runs can fill
// one output.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/matrix.h"
#include "io/safetensors.h"

namespace tare {

struct Shard {
  std::string file;  // This is a name, without a folder.
  std::vector<TensorInfo> tensors;
  // If there is one, the tensors follow it in order. Otherwise the file is safetensors.
  std::string header;

  int64_t data_bytes() const;
};

// Splits as huggingface_hub does: in the given order, with a new shard whenever the next tensor would not fit.
std::vector<Shard> plan_shards(std::vector<TensorInfo> tensors, int64_t shard_bytes);

// Fills the planned files in any order. They get their headers last, and cannot be loaded until then.
class ShardWriter {
 public:
  // If `creates` is false, it opens the files of another writer with the same shards.
  ShardWriter(Path folder, std::vector<Shard> shards, bool creates = true);

  // Flushes what was written to the disk. Returns a character per tensor, in order: 1 if it is whole, else 0.
  std::string sync();
  // Returns eight hex digits per tensor, in order: the checksum of one that is whole, else zeros.
  std::string checksums() const;
  // Takes the tensors that another writer marked as whole. What is written to them is then ignored.
  void adopt(std::string_view marks, std::string_view checksums);
  // Reads the marked tensors back from the files, and returns their checksums in the form of checksums().
  std::string read_checksums(std::string_view marks) const;
  bool is_adopted(const std::string& name) const { return slots_[places_.at(name)].adopted; }
  int64_t adopted_bytes() const;

  void write(const std::string& name, int64_t offset, std::span<const std::byte> bytes);
  // Copies each tensor that is still unwritten from a finished folder of the same shards.
  void copy_unwritten(const Path& folder);
  // Checks that every tensor is whole, then writes the headers and the index, and syncs. Returns the shards'
  // checksums, by name.
  std::map<std::string, uint32_t> finish();

 private:
  struct Slot {
    size_t shard;
    int64_t bytes;
    int64_t offset = 0;
    int64_t written = 0;
    uint32_t checksum = 0;
    bool adopted = false;
  };

  const File& file(size_t shard);
  void send_to_disk(int64_t offset, int64_t bytes);

  Path folder_;
  std::vector<Shard> shards_;
  std::vector<std::string> headers_;
  std::vector<Slot> slots_;                         // There is one per tensor, in order.
  std::unordered_map<std::string, size_t> places_;  // It maps a name to its slot.
  std::set<size_t> unsynced_;
  // Only one is open at a time, since a small --shard-size makes more files than a process may hold.
  std::optional<File> open_file_;
  size_t open_shard_ = 0;
  std::deque<Range> sent_;  // These ranges of the open file are still in the page cache.
  int64_t sent_bytes_ = 0;
};

}  // namespace tare
