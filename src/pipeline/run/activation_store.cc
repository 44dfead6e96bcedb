#include "pipeline/run/activation_store.h"

#include <algorithm>

#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/rows.h"

namespace tare {

std::vector<Batch> make_batches(const std::vector<std::vector<int32_t>>& windows) {
  std::vector<Batch> batches;
  for (const std::vector<int32_t>& window : windows) {
    if (batches.empty() || batches.back().size() + std::ssize(window) > kTokensAtOnce) batches.emplace_back();
    Batch& batch = batches.back();
    batch.sequences.push_back({batch.size(), std::ssize(window)});
    batch.tokens.insert(batch.tokens.end(), window.begin(), window.end());
  }
  return batches;
}

std::vector<std::vector<int32_t>> spread_sample(const std::vector<std::vector<int32_t>>& windows, int64_t tokens) {
  constexpr int64_t kUsualPiece = 256;
  const int64_t length = std::max(kUsualPiece, tokens / std::ssize(windows));
  int64_t offered = 0;
  for (const std::vector<int32_t>& window : windows) offered += std::min(length, std::ssize(window));
  std::vector<std::vector<int32_t>> pieces;
  int64_t passed = 0;
  int64_t taken = 0;
  for (const std::vector<int32_t>& window : windows) {
    const int64_t count = std::min({length, std::ssize(window), tokens - taken});
    if (count > 1 && taken * offered <= passed * tokens) {
      pieces.emplace_back(window.begin(), window.begin() + count);
      taken += count;
    }
    passed += std::min(length, std::ssize(window));
  }
  return pieces;
}

ActivationStore::ActivationStore(std::span<const Batch> batches, int64_t width, const StoreLimits& limits)
    : batches_(batches), width_(width), offsets_{0} {
  for (const Batch& batch : batches) offsets_.push_back(offsets_.back() + (batch.size() * row_bytes()));
  resident_.resize(*std::prev(std::ranges::upper_bound(offsets_, std::max<int64_t>(limits.memory, 0))));
  if (spilled_bytes() > 0) spill_ = File::temporary(limits.spill_folder);
}

Matrix ActivationStore::place_of(size_t batch, Buffer& scratch) const {
  const int64_t rows = batches_[batch].size();
  if (file_of(batch) != nullptr) return scratch.matrix(rows, width_);
  return {reinterpret_cast<float*>(resident_.bytes().data() + offsets_[batch]), rows, width_};
}

ConstMatrix ActivationStore::read(size_t batch, Buffer& scratch) const {
  const Matrix rows = place_of(batch, scratch);
  if (const File* file = file_of(batch)) file->read(offsets_[batch] - memory(), scratch.bytes());
  return rows;
}

void ActivationStore::write(size_t batch, Buffer& scratch, const std::function<void(Matrix)>& fill) {
  fill(place_of(batch, scratch));
  if (const File* file = file_of(batch)) file->write(offsets_[batch] - memory(), scratch.bytes());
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

void ActivationStore::save(size_t batches, const File& file, int64_t offset) const {
  Buffer scratch;
  for (size_t batch = 0; batch < batches; ++batch) {
    const ConstMatrix rows = read(batch, scratch);
    const auto bytes = std::as_bytes(std::span(rows.data, rows.rows * rows.cols));
    file.write(offset + offsets_[batch], bytes);
    file.start_sync(offset + offsets_[batch], std::ssize(bytes));
  }
}

void ActivationStore::load(size_t batches, const File& file, int64_t offset) {
  Buffer scratch;
  for (size_t batch = 0; batch < batches; ++batch) {
    write(batch, scratch, [&](Matrix rows) {
      file.read(offset + offsets_[batch], std::as_writable_bytes(std::span(rows.data, rows.rows * rows.cols)));
    });
  }
}

int64_t ActivationStore::count_resident(std::span<const int64_t> tokens) const {
  return std::ranges::lower_bound(tokens, resident().rows) - tokens.begin();
}

void ActivationStore::gather(std::span<const int64_t> tokens, Matrix rows) const {
  const int64_t held = count_resident(tokens);
  gather_rows(resident(), tokens.first(held), rows.with_rows({0, held}));
  const Matrix spilled = rows.with_rows({held, rows.rows - held});
  parallel_rows(spilled, [&](int64_t row) {
    spill_->read((tokens[held + row] * row_bytes()) - memory(),
                 std::as_writable_bytes(std::span(spilled.row(row), rows.cols)));
  });
}

void ActivationStore::scatter_add(std::span<const int64_t> tokens, ConstMatrix rows, int64_t first_column,
                                  Buffer& scratch) {
  const Range columns{first_column, rows.cols};
  const int64_t held = count_resident(tokens);
  if (held > 0) scatter_add_rows(rows.with_rows({0, held}), tokens.first(held), resident().with_cols(columns));
  if (held == rows.rows) return;
  const Matrix sums = scratch.matrix(rows.rows - held, columns.end());
  gather(tokens.subspan(held), sums);
  add_into(rows.with_rows({held, sums.rows}), sums.with_cols(columns));
  parallel_rows(sums, [&](int64_t row) {
    spill_->write((tokens[held + row] * row_bytes()) - memory(), std::as_bytes(std::span(sums.row(row), sums.cols)));
  });
}

}  // namespace tare
