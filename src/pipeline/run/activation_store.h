#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/file.h"
#include "model/pass.h"

namespace tare {

// Groups windows, in order, into batches of about kTokensAtOnce tokens. A longer window is a batch of its own.
std::vector<Batch> make_batches(const std::vector<std::vector<int32_t>>& windows);
// At most so many tokens, as short pieces from all over the text, which say more than a few whole windows.
std::vector<std::vector<int32_t>> spread_sample(const std::vector<std::vector<int32_t>>& windows, int64_t tokens);

struct StoreLimits {
  int64_t memory = 0;
  Path spill_folder;
};

// A row of F32 for every token, between one layer and the next. The batches that do not fit in memory go to a file
// without a name, bit for bit, so the limit changes no result.
class ActivationStore {
 public:
  ActivationStore(std::span<const Batch> batches, int64_t width, const StoreLimits& limits);

  std::span<const Batch> batches() const { return batches_; }
  int64_t memory() const { return std::ssize(resident_.bytes()); }
  int64_t bytes() const { return offsets_.back(); }
  int64_t spilled_bytes() const { return bytes() - memory(); }
  int64_t first_token(size_t batch) const { return offsets_[batch] / row_bytes(); }

  // Valid until the next call.
  ConstMatrix read(size_t batch);
  // `fill` is given rows that hold nothing yet, and `change` those last stored.
  void write(size_t batch, const std::function<void(Matrix)>& fill);
  void update(size_t batch, const std::function<void(Matrix)>& change);

  // The rows of the first so many batches, in order, from an offset in the file on.
  int64_t bytes_of(size_t batches) const { return offsets_.at(batches); }
  void save(size_t batches, const File& file, int64_t offset);
  void load(size_t batches, const File& file, int64_t offset);

  // By each row's token, counted over all batches. No token may come twice. The rows may be narrower than the store.
  using TokenOf = std::function<int64_t(int64_t row)>;
  void gather(const TokenOf& token_of, Matrix rows) const;
  void scatter_add(const TokenOf& token_of, ConstMatrix rows, int64_t first_column = 0);

 private:
  int64_t row_bytes() const { return width_ * dtype_bytes(DType::kF32); }
  void read_row(int64_t token, std::span<float> row) const;

  Matrix place_of(size_t batch);
  const File* file_of(size_t batch) const { return spill_ && offsets_[batch] >= memory() ? &*spill_ : nullptr; }

  std::span<const Batch> batches_;
  int64_t width_;
  std::vector<int64_t> offsets_;  // In bytes, with the end after the last. The file continues where memory ends.
  Buffer resident_;
  Buffer visiting_;
  std::optional<File> spill_;
};

}  // namespace tare
