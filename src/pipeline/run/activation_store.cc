#include "pipeline/run/activation_store.h"

#include <algorithm>

#include "base/threads.h"
#include "io/checksum.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/rows.h"

namespace tare {

namespace {

bool is_at_hand(ConstMatrix rows) { return rows.rows > 0 && device_of(rows.data) == current_device(); }

// The rows have no gaps.
std::span<const std::byte> bytes_of_rows(ConstMatrix rows) { return as_rows(rows.data, rows.rows, rows.cols).bytes(); }
std::span<std::byte> writable_bytes(Matrix rows) {
  return std::as_writable_bytes(std::span(rows.data, rows.rows * rows.cols));
}

}  // namespace

std::vector<Batch> make_batches(const std::vector<std::vector<int32_t>>& windows, int64_t most) {
  std::vector<Batch> batches;
  for (const std::vector<int32_t>& window : windows) {
    if (batches.empty() || batches.back().size() + std::ssize(window) > most) batches.emplace_back();
    Batch& batch = batches.back();
    batch.sequences.push_back({batch.size(), std::ssize(window)});
    batch.tokens.insert(batch.tokens.end(), window.begin(), window.end());
  }
  return batches;
}

std::vector<Batch> batches_of(const Windows& text) {
  std::vector<Batch> batches = make_batches(text.windows);
  size_t window = 0;
  for (Batch& batch : batches) {
    while (window < text.embedded.size() && batch.embedded.size() < batch.sequences.size())
      batch.embedded.push_back(text.embedded[window++]);
  }
  return batches;
}

Windows spread_sample(const Windows& text, int64_t tokens) {
  const std::vector<std::vector<int32_t>>& windows = text.windows;
  constexpr int64_t kUsualPiece = 256;
  const int64_t length = std::max(kUsualPiece, tokens / std::ssize(windows));
  int64_t offered = 0;
  for (const std::vector<int32_t>& window : windows) offered += std::min(length, std::ssize(window));
  Windows pieces{.source = text.source, .starts_with_bos = text.starts_with_bos};
  int64_t passed = 0;
  int64_t taken = 0;
  for (const std::vector<int32_t>& window : windows) {
    const int64_t count = std::min({length, std::ssize(window), tokens - taken});
    if (count > 1 && taken * offered <= passed * tokens) {
      pieces.windows.emplace_back(window.begin(), window.begin() + count);
      pieces.embedded.push_back(text.embedded_at(&window - windows.data()));
      taken += count;
    }
    passed += std::min(length, std::ssize(window));
  }
  return pieces;
}

ActivationStore::ActivationStore(std::span<const Batch> batches, int64_t width, StoreLimits& limits)
    : batches_(batches), width_(width), offsets_{0} {
  for (const Batch& batch : batches) offsets_.push_back(offsets_.back() + (batch.size() * row_bytes()));
  int64_t start = 0;
  const auto fill = [&](Tier& tier, int64_t& room, const Device* device) {
    const int64_t most = std::clamp<int64_t>(room, 0, bytes() - start);
    const int64_t taken = *std::prev(std::ranges::upper_bound(offsets_, start + most)) - start;
    const int64_t row = std::max<int64_t>(row_bytes(), 1);
    tier.first_token = start / row;
    tier.rows = tier.memory.matrix(taken / row, width, device);
    room -= taken;
    start += taken;
  };
  fill(tiers_[0], limits.device_memory, current_device());
  fill(tiers_[1], limits.memory, nullptr);
  // All threads fault the pages in together. A batch would wait for each of its few huge pages in turn.
  const std::span<std::byte> pages = tiers_[1].memory.bytes();
  parallel_for(std::ssize(pages), 2 * kMiB, [&](int64_t begin, int64_t /*end*/) { pages[begin] = {}; });
  if (spilled_bytes() == 0) return;
  spill_ = std::make_unique<SpillFile>(limits.spill_folder);
  spilled_ = spill_->reserve(spilled_bytes());
}

Matrix ActivationStore::held(size_t batch) const {
  for (const Tier& tier : tiers_) {
    if (first_token(batch) >= tier.end_token()) continue;
    return tier.rows.with_rows({first_token(batch) - tier.first_token, batches_[batch].size()});
  }
  return {};
}

void ActivationStore::fetch(size_t batch, Matrix rows) const {
  if (const Matrix place = held(batch); place.rows > 0) return copy_into(place, rows);
  fill_from_host(rows,
                 [&](Matrix own) { spill_->read(spilled_, offsets_[batch] - held_bytes(), writable_bytes(own)); });
}

void ActivationStore::store(size_t batch, ConstMatrix rows) {
  if (const Matrix place = held(batch); place.rows > 0) return copy_into(rows, place);
  Buffer memory;
  spill_->write(spilled_, offsets_[batch] - held_bytes(), bytes_of_rows(to_host(rows, memory)));
}

ConstMatrix ActivationStore::read(size_t batch, Buffer& scratch) const {
  if (const Matrix place = held(batch); is_at_hand(place)) return place;
  const Matrix rows = scratch.device_matrix(batches_[batch].size(), width_);
  fetch(batch, rows);
  return rows;
}

void ActivationStore::write(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& fill) {
  if (const Matrix place = held(batch); is_at_hand(place)) return fill(place);
  const Matrix rows = scratch.device_matrix(batches_[batch].size(), width_);
  fill(rows);
  store(batch, rows);
}

void ActivationStore::update(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& change) {
  read(batch, scratch);
  write(batch, scratch, change);
}

void ActivationStore::copy_from(const ActivationStore& source, size_t from, size_t to, size_t count) {
  Buffer read_scratch;
  Buffer write_scratch;
  for (size_t i = 0; i < count; ++i) {
    write(to + i, write_scratch, [&](Matrix rows) { copy_into(source.read(from + i, read_scratch), rows); });
  }
}

void ActivationStore::visit_bytes(size_t batches,
                                  const std::function<void(int64_t, std::span<const std::byte>)>& visit) const {
  Buffer memory;
  for (size_t batch = 0; batch < batches; ++batch) {
    Matrix rows = held(batch);
    if (rows.rows == 0 || device_of(rows.data) != nullptr) {
      rows = memory.matrix(batches_[batch].size(), width_);
      fetch(batch, rows);
    }
    visit(offsets_[batch], bytes_of_rows(rows));
  }
}

uint32_t ActivationStore::save(size_t batches, const File& file, int64_t offset) const {
  uint32_t checksum = 0;
  visit_bytes(batches, [&](int64_t start, std::span<const std::byte> bytes) {
    file.write(offset + start, bytes);
    file.start_sync(offset + start, std::ssize(bytes));
    checksum ^= checksum_share(bytes, bytes_of(batches) - start - std::ssize(bytes));
  });
  return checksum;
}

void ActivationStore::load(size_t batches, const File& file, int64_t offset) {
  Buffer scratch;
  for (size_t batch = 0; batch < batches; ++batch) {
    write(batch, scratch, [&](Matrix rows) {
      fill_from_host(rows, [&](Matrix own) { file.read(offset + offsets_[batch], writable_bytes(own)); });
    });
  }
}

Range ActivationStore::for_each_tier(std::span<const int64_t> tokens,
                                     const std::function<void(Matrix, std::span<const int64_t>, Range)>& visit) const {
  int64_t done = 0;
  for (const Tier& tier : tiers_) {
    std::vector<int64_t> own(tokens.begin() + done, std::ranges::lower_bound(tokens, tier.end_token()));
    for (int64_t& token : own) token -= tier.first_token;
    if (!own.empty()) visit(tier.rows, own, {done, std::ssize(own)});
    done += std::ssize(own);
  }
  return {done, std::ssize(tokens) - done};
}

void ActivationStore::read_spilled(std::span<const int64_t> tokens, Matrix rows) const {
  parallel_rows(rows, [&](int64_t row) {
    spill_->read(spilled_, (tokens[row] * row_bytes()) - held_bytes(), writable_bytes(rows.with_rows({row, 1})));
  });
}

void ActivationStore::gather(std::span<const int64_t> tokens, Matrix rows) const {
  const Range spilled = for_each_tier(tokens, [&](Matrix tier, std::span<const int64_t> own, Range place) {
    if (is_at_hand(tier)) return gather_rows(tier, own, rows.with_rows(place));
    fill_from_host(rows.with_rows(place), [&](Matrix on_host) { gather_rows(tier, own, on_host); });
  });
  if (spilled.count == 0) return;
  fill_from_host(rows.with_rows(spilled),
                 [&](Matrix on_host) { read_spilled(tokens.subspan(spilled.first), on_host); });
}

void ActivationStore::scatter_add(std::span<const int64_t> tokens, ConstMatrix rows, int64_t first_column,
                                  Buffer& scratch) {
  const Range columns{first_column, rows.cols};
  Buffer downloaded;
  const Range spilled = for_each_tier(tokens, [&](Matrix tier, std::span<const int64_t> own, Range place) {
    const ConstMatrix some = rows.with_rows(place);
    scatter_add_rows(is_at_hand(tier) ? some : to_host(some, downloaded), own, tier.with_cols(columns));
  });
  if (spilled.count == 0) return;
  tokens = tokens.subspan(spilled.first);
  const Matrix sums = scratch.matrix(spilled.count, columns.end());
  read_spilled(tokens, sums);
  add_into(to_host(rows.with_rows(spilled), downloaded), sums.with_cols(columns));
  parallel_rows(sums, [&](int64_t row) {
    spill_->write(spilled_, (tokens[row] * row_bytes()) - held_bytes(), bytes_of_rows(sums.with_rows({row, 1})));
  });
}

}  // namespace tare
