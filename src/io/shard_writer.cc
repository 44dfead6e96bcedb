#include "io/shard_writer.h"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/sizes.h"
#include "io/checksum.h"
#include "io/json.h"

namespace tare {
namespace {

// huggingface_hub reads no header above 25 MB, and a tensor's entry takes under 250 bytes.
constexpr size_t kMaxTensorsPerShard = 100'000;
constexpr size_t kChecksumDigits = 8;

void place_in_order(std::vector<StoredTensor>& tensors, int64_t offset) {
  for (StoredTensor& tensor : tensors) tensor.offset = std::exchange(offset, offset + tensor.info.bytes());
}

Json index_of(const std::vector<Shard>& shards) {
  int64_t total = 0;
  std::map<std::string, std::string> files;
  for (const Shard& shard : shards) {
    total += shard.data_bytes();
    for (const TensorInfo& tensor : shard.tensors) files.emplace(tensor.name, shard.file);
  }
  return JsonObject{{"metadata", JsonObject{{"total_size", total}}},
                    {"weight_map", JsonObject(files.begin(), files.end())}};
}

}  // namespace

int64_t Shard::data_bytes() const {
  int64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) bytes += tensor.bytes();
  return bytes;
}

std::vector<Shard> plan_shards(std::vector<TensorInfo> tensors, int64_t shard_bytes) {
  std::vector<Shard> shards(1);
  int64_t filled = 0;
  for (TensorInfo& tensor : tensors) {
    const size_t held = shards.back().tensors.size();
    if (held > 0 && (filled + tensor.bytes() > shard_bytes || held == kMaxTensorsPerShard)) {
      shards.emplace_back();
      filled = 0;
    }
    filled += tensor.bytes();
    shards.back().tensors.push_back(std::move(tensor));
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].file = shards.size() == 1 ? std::string(kSingleWeightsFile)
                                        : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
  }
  return shards;
}

ShardWriter::ShardWriter(Path folder, std::vector<Shard> shards, bool creates)
    : folder_(std::move(folder)), shards_(std::move(shards)) {
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    std::vector<StoredTensor> placed;
    for (const TensorInfo& tensor : shards_[shard].tensors) {
      expect(places_.emplace(tensor.name, slots_.size()).second);
      slots_.push_back({shard, tensor.bytes()});
      placed.push_back({tensor});
    }
    headers_.push_back(shards_[shard].header.empty() ? lay_out_header(placed) : shards_[shard].header);
    if (!shards_[shard].header.empty()) place_in_order(placed, std::ssize(headers_.back()));
    for (const StoredTensor& tensor : placed) slots_[places_.at(tensor.info.name)].offset = tensor.offset;
    const Path path = folder_ / shards_[shard].file;
    const int64_t size = std::ssize(headers_.back()) + shards_[shard].data_bytes();
    if (creates) File::create(path).resize(size);
    if (is_file(path) && File::open(path).size() == size) continue;
    throw Error(
        {.fault = Fault::kMachine,
         .file = path,
         .cause = "this unfinished file is missing, or has the wrong size",
         .remedy = "remove the .tare-staging folder to start again; ranks need an output that all of them share"});
  }
}

std::string ShardWriter::sync() {
  for (const size_t shard : std::exchange(unsynced_, {})) file(shard).sync();
  std::string marks;
  for (const Slot& slot : slots_) marks += slot.written == slot.bytes ? '1' : '0';
  return marks;
}

std::string ShardWriter::checksums() const {
  std::string digits;
  for (const Slot& slot : slots_) digits += fmt::format("{:08x}", slot.written == slot.bytes ? slot.checksum : 0);
  return digits;
}

std::string ShardWriter::read_checksums(std::string_view marks) const {
  expect(marks.size() == slots_.size());
  std::string digits;
  for (size_t shard = 0, i = 0; shard < shards_.size(); ++shard) {
    const File stored = File::open(folder_ / shards_[shard].file);
    for (; i < slots_.size() && slots_[i].shard == shard; ++i) {
      digits += fmt::format("{:08x}", marks[i] == '1' ? checksum_of(stored, slots_[i].offset, slots_[i].bytes) : 0);
    }
  }
  return digits;
}

void ShardWriter::adopt(std::string_view marks, std::string_view checksums) {
  expect(marks.size() == slots_.size() && checksums.size() == kChecksumDigits * marks.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (marks[i] != '1') continue;
    const char* digits = &checksums[kChecksumDigits * i];
    std::from_chars(digits, digits + kChecksumDigits, slots_[i].checksum, 16);
    slots_[i].written = slots_[i].bytes;
    slots_[i].adopted = true;
  }
}

int64_t ShardWriter::adopted_bytes() const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.adopted ? slot.bytes : 0;
  return bytes;
}

const File& ShardWriter::file(size_t shard) {
  if (!open_file_ || open_shard_ != shard) {
    open_file_ = File::open_to_write(folder_ / shards_[shard].file);
    open_shard_ = shard;
    sent_.clear();
  }
  return *open_file_;
}

// Starts writeback, so that the disk works while the next band is computed. A long job also evicts its pages, since the
// kernel reuses those far faster than it finds fresh ones.
void ShardWriter::send_to_disk(int64_t offset, int64_t bytes) {
  constexpr size_t kInFlight = 32;
  constexpr int64_t kLeftInCache = 256 * kMiB;
  open_file_->start_sync(offset, bytes);
  sent_bytes_ += bytes;
  if (sent_bytes_ > kLeftInCache) sent_.push_back({offset, bytes});
  if (sent_.size() <= kInFlight) return;
  open_file_->evict(sent_.front().first, sent_.front().count);
  sent_.pop_front();
}

void ShardWriter::write(const std::string& name, int64_t offset, std::span<const std::byte> bytes) {
  Slot& slot = slots_[places_.at(name)];
  expect(offset >= 0 && offset + std::ssize(bytes) <= slot.bytes);
  if (slot.adopted) return;
  unsynced_.insert(slot.shard);
  file(slot.shard).write(slot.offset + offset, bytes);
  if (std::ssize(bytes) >= kMiB) send_to_disk(slot.offset + offset, std::ssize(bytes));
  slot.checksum ^= checksum_share(bytes, slot.bytes - offset - std::ssize(bytes));
  slot.written += std::ssize(bytes);
}

void ShardWriter::copy_unwritten(const Path& folder) {
  Buffer buffer;
  for (const Shard& shard : shards_) {
    const File other = File::open(folder / shard.file);
    for (const TensorInfo& tensor : shard.tensors) {
      const Slot& slot = slots_[places_.at(tensor.name)];
      for (const Range piece : cut(slot.written == 0 ? slot.bytes : 0, 4 * kMiB)) {
        other.read(slot.offset + piece.first, buffer.resize(piece.count));
        write(tensor.name, piece.first, buffer.bytes());
      }
    }
  }
}

std::map<std::string, uint32_t> ShardWriter::finish() {
  for (const Slot& slot : slots_) expect(slot.written == slot.bytes);
  std::map<std::string, uint32_t> checksums;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    file(shard).write(0, headers_[shard]);
    file(shard).sync();
    const int64_t data_bytes = shards_[shard].data_bytes();
    const int64_t size = std::ssize(headers_[shard]) + data_bytes;
    uint32_t& checksum = checksums[shards_[shard].file];
    checksum = checksum_share(std::as_bytes(std::span(headers_[shard])), data_bytes);
    for (const TensorInfo& tensor : shards_[shard].tensors) {
      const Slot& slot = slots_[places_.at(tensor.name)];
      checksum ^= checksum_share(slot.checksum, size - slot.offset - slot.bytes);
    }
  }
  open_file_.reset();
  if (shards_.size() > 1 && shards_[0].header.empty())
    write_file(folder_ / kWeightsIndexFile, dump_json(index_of(shards_), 2) + "\n");
  return checksums;
}

}  // namespace tare
