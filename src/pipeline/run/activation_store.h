// Holds every token's activations between one branch and the next, in memory or on disk.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/file.h"
#include "model/batch.h"

namespace tare {

// Groups windows, in order, into batches of about kTokensAtOnce tokens. A longer window is a batch of its own.
std::vector<Batch> make_batches(const std::vector<std::vector<int32_t>>& windows);
// Takes at most `tokens` tokens as short pieces from all over the text, which say more than a few whole windows.
std::vector<std::vector<int32_t>> spread_sample(const std::vector<std::vector<int32_t>>& windows, int64_t tokens);

struct StoreLimits {
  int64_t memory = 0;
  Path spill_folder;
};

// Each token has a row of F32. The batches that do not fit in memory spill to an unnamed file, bit for bit, so the
// memory limit changes no result.
class ActivationStore {
 public:
  ActivationStore(std::span<const Batch> batches, int64_t width, const StoreLimits& limits);

  std::span<const Batch> batches() const { return batches_; }
  int64_t memory() const { return std::ssize(resident_.bytes()); }
  int64_t bytes() const { return offsets_.back(); }
  int64_t spilled_bytes() const { return bytes() - memory(); }
  int64_t first_token(size_t batch) const { return offsets_[batch] / row_bytes(); }

  // A spilled batch passes through `scratch`, so several threads can work on different batches, each with its own.
  ConstMatrix read(size_t batch, Buffer& scratch) const;
  // `fill` is given uninitialised rows, and `change` the rows that were last stored.
  void write(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& fill);
  void update(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& change);
  // Overwrites `count` batches, from `to` on, with the source's from `from` on. The source may be this store.
  void copy_from(const ActivationStore& source, size_t from, size_t to, size_t count);

  // These three cover the first `batches` batches, which lie in order in the file from `offset` on.
  int64_t bytes_of(size_t batches) const { return offsets_.at(batches); }
  void save(size_t batches, const File& file, int64_t offset) const;
  void load(size_t batches, const File& file, int64_t offset);

  // Tokens are counted over all batches, and must be strictly ascending. The rows may be narrower than the store.
  void gather(std::span<const int64_t> tokens, Matrix rows) const;
  void scatter_add(std::span<const int64_t> tokens, ConstMatrix rows, int64_t first_column, Buffer& scratch);

 private:
  int64_t row_bytes() const { return width_ * dtype_bytes(DType::kF32); }
  Matrix resident() const {
    return {reinterpret_cast<float*>(resident_.bytes().data()), memory() / row_bytes(), width_};
  }
  int64_t count_resident(std::span<const int64_t> tokens) const;
  Matrix place_of(size_t batch, Buffer& scratch) const;
  const File* file_of(size_t batch) const { return spill_ && offsets_[batch] >= memory() ? &*spill_ : nullptr; }

  std::span<const Batch> batches_;
  int64_t width_;
  // Each batch starts at its offset in bytes, and the last entry is the end. The file continues where memory ends.
  std::vector<int64_t> offsets_;
  Buffer resident_;
  std::optional<File> spill_;
};

}  // namespace tare
