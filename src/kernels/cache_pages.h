// A paged KV cache, as in vLLM (Kwon et al. 2023, arXiv:2309.06180).
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/matrix.h"

namespace tare {

struct CacheShape {
  int64_t heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  bool values_in_keys = false;  // A value is the start of its key, as in latent attention.

  // Kernels take four channels of a value at a time.
  int64_t key_stride() const { return values_in_keys ? (key_size + 3) / 4 * 4 : key_size; }
  int64_t value_stride() const { return values_in_keys ? 0 : (value_size + 3) / 4 * 4; }
  int64_t floats_per_token() const { return heads * (key_stride() + value_stride()); }
};

// One sequence's keys and values, in pages. A copy shares them until it writes to one, so a fork costs no memory.
class CachePages {
 public:
  static constexpr int64_t kTokens = 64;  // A page holds this many tokens.

  explicit CachePages(const CacheShape& shape) : shape_(shape) {}

  const CacheShape& shape() const { return shape_; }
  int64_t length() const { return length_; }

  // Both have a row per token, with the heads side by side. `values` is not read if values_in_keys is set.
  void append(ConstMatrix keys, ConstMatrix values);
  // Appends one row to each cache.
  static void append_to_each(std::span<CachePages* const> caches, ConstMatrix keys, ConstMatrix values);
  void truncate(int64_t length);
  // Frees the pages that hold only earlier tokens.
  void forget_before(int64_t position);

  // Both are [token][channel]. Rows past the sequence's end and channels past a value's are finite padding.
  ConstMatrix keys(int64_t page, int64_t head) const { return key_rows(page, head); }
  ConstMatrix values(int64_t page, int64_t head) const { return value_rows(page, head); }

  // A page has a row for each head, with its keys and then its values. Pages lie where the appended rows did.
  Matrix page(int64_t index) const {
    return {reinterpret_cast<float*>(pages_[index]->bytes().data()), shape_.heads,
            kTokens * (shape_.key_stride() + shape_.value_stride())};
  }

 private:
  // Adds tokens, in pages on the device that are this cache's alone.
  void grow_on(const Device& device, int64_t tokens);
  // Makes the page exist and be this cache's alone.
  void own_page(int64_t index, const Device* device);

  Matrix key_rows(int64_t index, int64_t head) const {
    return {page(index).row(head), kTokens, shape_.key_size, shape_.key_stride()};
  }
  Matrix value_rows(int64_t page, int64_t head) const {
    const Matrix keys = key_rows(page, head);
    if (shape_.values_in_keys) return keys.with_cols({0, shape_.value_size});
    return {keys.row(kTokens), kTokens, shape_.value_size, shape_.value_stride()};
  }

  CacheShape shape_;
  std::vector<std::shared_ptr<Buffer>> pages_;
  int64_t length_ = 0;
};

}  // namespace tare
