#include "kernels/cache_pages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"

namespace tare {

void CachePages::own_page(int64_t index, const Device* device) {
  if (pages_[index].use_count() == 1) return;
  const std::shared_ptr<Buffer> shared = std::exchange(pages_[index], std::make_shared<Buffer>());
  const std::span<std::byte> bytes = pages_[index]->resize(kTokens * shape_.floats_per_token() * sizeof(float), device);
  if (shared) return copy_bytes(shared->bytes(), bytes.data());
  if (device == nullptr) std::ranges::fill(bytes, std::byte{0});  // Only the CPU's kernels read any padding.
}

void CachePages::grow_on(const Device& device, int64_t tokens) {
  const int64_t first_page = length_ / kTokens;
  length_ += tokens;
  pages_.resize(divide_up(length_, kTokens));
  for (int64_t page = first_page; page < std::ssize(pages_); ++page) own_page(page, &device);
}

void CachePages::append_to_each(std::span<CachePages* const> caches, ConstMatrix keys, ConstMatrix values) {
  if (const Device* device = device_of(keys.data)) {
    for (CachePages* cache : caches) cache->grow_on(*device, 1);
    return device->kernels->store_in_pages(keys, values, caches);
  }
  parallel_jobs(keys.rows,
                [&](int64_t row) { caches[row]->append(keys.with_rows({row, 1}), values.with_rows({row, 1})); });
}

void CachePages::append(ConstMatrix keys, ConstMatrix values) {
  if (const Device* device = device_of(keys.data)) {
    grow_on(*device, keys.rows);
    return device->kernels->store_in_pages(keys, values, std::array<const CachePages*, 1>{this});
  }
  const int64_t start = length_;
  length_ += keys.rows;
  pages_.resize(divide_up(length_, kTokens));
  const int64_t first_page = start / kTokens;
  parallel_for(std::ssize(pages_) - first_page, keys.rows > kTokens ? 1 : 2, [&](int64_t begin, int64_t end) {
    for (int64_t page = first_page + begin; page < first_page + end; ++page) {
      own_page(page, nullptr);
      const int64_t last = std::min(length_, (page + 1) * kTokens);
      for (int64_t token = std::max(start, page * kTokens); token < last; ++token) {
        for (int64_t head = 0; head < shape_.heads; ++head) {
          std::copy_n(keys.row(token - start) + (head * shape_.key_size), shape_.key_size,
                      key_rows(page, head).row(token % kTokens));
          if (shape_.values_in_keys) continue;
          std::copy_n(values.row(token - start) + (head * shape_.value_size), shape_.value_size,
                      value_rows(page, head).row(token % kTokens));
        }
      }
    }
  });
}

void CachePages::truncate(int64_t length) {
  expect(length <= length_);
  length_ = length;
  pages_.resize(divide_up(length, kTokens));
}

void CachePages::forget_before(int64_t position) {
  for (int64_t page = (position / kTokens) - 1; page >= 0 && pages_[page]; --page) pages_[page].reset();
}

}  // namespace tare
