// Holds every token's activations between one branch and the next, in memory or on disk.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/spill_file.h"
#include "model/batch.h"
#include "text/windows.h"

namespace tare {

// Groups windows, in order, into batches of at most so many tokens. A longer window is a batch of its own.
std::vector<Batch> make_batches(const std::vector<std::vector<int32_t>>& windows, int64_t most = kTokensAtOnce);
std::vector<Batch> batches_of(const Windows& text);
// Takes at most `tokens` tokens as short pieces from all over the text, which say more than a few whole windows.
Windows spread_sample(const Windows& text, int64_t tokens);

// A job's stores take their bytes of memory out of these. What remains lets several experts run at once.
struct StoreLimits {
  int64_t memory = 0;
  Path spill_folder;
  int64_t device_memory = 0;

  // Returns how many of so many bytes of activations have to go to disk.
  int64_t spilled(int64_t bytes) const { return std::max<int64_t>(bytes - memory - device_memory, 0); }
};

// Each token has a row of F32. The first batches lie on the current device, the next in the host's memory, and the rest
// spill to an unnamed file, bit for bit, so the limits change no result. Rows are always handed out on the device.
class ActivationStore {
 public:
  ActivationStore(std::span<const Batch> batches, int64_t width, StoreLimits& limits);

  std::span<const Batch> batches() const { return batches_; }
  int64_t device_memory() const { return tiers_[0].rows.rows * row_bytes(); }
  int64_t memory() const { return tiers_[1].rows.rows * row_bytes(); }
  int64_t bytes() const { return offsets_.back(); }
  int64_t spilled_bytes() const { return bytes() - held_bytes(); }
  int64_t first_token(size_t batch) const { return offsets_[batch] / row_bytes(); }

  // A batch that lies elsewhere passes through `scratch`, so several threads can work on different batches.
  ConstMatrix read(size_t batch, Buffer& scratch) const;
  // `fill` is given uninitialised rows, and `change` the rows that were last stored.
  void write(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& fill);
  void update(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& change);
  // Overwrites `count` batches, from `to` on, with the source's from `from` on. The source may be this store.
  void copy_from(const ActivationStore& source, size_t from, size_t to, size_t count);

  // These cover the first `batches` batches, which lie in order in the file from `offset` on.
  int64_t bytes_of(size_t batches) const { return offsets_.at(batches); }
  void visit_bytes(size_t batches, const std::function<void(int64_t offset, std::span<const std::byte>)>& visit) const;
  // It starts the writes to the disk without waiting for them, and returns the checksum of the bytes.
  uint32_t save(size_t batches, const File& file, int64_t offset) const;
  void load(size_t batches, const File& file, int64_t offset);

  // Tokens are counted over all batches, and must be strictly ascending. The rows may be narrower than the store.
  void gather(std::span<const int64_t> tokens, Matrix rows) const;
  void scatter_add(std::span<const int64_t> tokens, ConstMatrix rows, int64_t first_column, Buffer& scratch);

 private:
  // Consecutive tokens that lie in one kind of memory.
  struct Tier {
    Buffer memory;
    int64_t first_token = 0;
    Matrix rows;

    int64_t end_token() const { return first_token + rows.rows; }
  };

  int64_t row_bytes() const { return width_ * dtype_bytes(DType::kF32); }
  int64_t held_bytes() const { return tiers_.back().end_token() * row_bytes(); }
  // Returns the batch's rows where they lie, or none if it has spilled.
  Matrix held(size_t batch) const;
  // These take rows that lie anywhere.
  void fetch(size_t batch, Matrix rows) const;
  void store(size_t batch, ConstMatrix rows);
  // Calls visit(the tier's rows, its tokens counted from its first, their place in `tokens`) for each tier with any.
  // It returns the place of the spilled tokens.
  Range for_each_tier(std::span<const int64_t> tokens,
                      const std::function<void(Matrix, std::span<const int64_t>, Range)>& visit) const;
  void read_spilled(std::span<const int64_t> tokens, Matrix rows) const;

  std::span<const Batch> batches_;
  int64_t width_;
  // Each batch starts at its offset in bytes, and the last entry is the end. The file continues where memory ends.
  std::vector<int64_t> offsets_;
  std::array<Tier, 2> tiers_;  // The device's comes before the host's.
  std::unique_ptr<SpillFile> spill_;
  SpillFile::Place spilled_;
};

}  // namespace tare
