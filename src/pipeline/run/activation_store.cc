#include "pipeline/run/activation_store.h"

#include <algorithm>

#include "base/threads.h"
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

Matrix ActivationStore::place_of(size_t batch) {
  const int64_t rows = batches_[batch].size();
  if (file_of(batch) != nullptr) return visiting_.matrix(rows, width_);
  return {reinterpret_cast<float*>(&resident_.bytes()[offsets_[batch]]), rows, width_};
}

ConstMatrix ActivationStore::read(size_t batch) {
  const Matrix rows = place_of(batch);
  if (const File* file = file_of(batch)) file->read(offsets_[batch] - memory(), visiting_.bytes());
  return rows;
}

void ActivationStore::write(size_t batch, const std::function<void(Matrix)>& fill) {
  fill(place_of(batch));
  if (const File* file = file_of(batch)) file->write(offsets_[batch] - memory(), visiting_.bytes());
}

void ActivationStore::update(size_t batch, const std::function<void(Matrix)>& change) {
  read(batch);
  write(batch, change);
}

void ActivationStore::save(size_t batches, const File& file, int64_t offset) {
  for (size_t batch = 0; batch < batches; ++batch) {
    const ConstMatrix rows = read(batch);
    const auto bytes = std::as_bytes(std::span(rows.data, rows.rows * rows.cols));
    file.write(offset + offsets_[batch], bytes);
    file.start_sync(offset + offsets_[batch], std::ssize(bytes));
  }
}

void ActivationStore::load(size_t batches, const File& file, int64_t offset) {
  for (size_t batch = 0; batch < batches; ++batch) {
    write(batch, [&](Matrix rows) {
      file.read(offset + offsets_[batch], std::as_writable_bytes(std::span(rows.data, rows.rows * rows.cols)));
    });
  }
}

void ActivationStore::read_row(int64_t token, std::span<float> row) const {
  const int64_t offset = token * row_bytes();
  if (spill_ && offset >= memory()) {
    spill_->read(offset - memory(), std::as_writable_bytes(row));
  } else {
    std::ranges::copy(resident_.bytes().subspan(offset, row.size_bytes()), std::as_writable_bytes(row).begin());
  }
}

void ActivationStore::gather(const TokenOf& token_of, Matrix rows) const {
  parallel_rows(rows, [&](int64_t row) { read_row(token_of(row), std::span(rows.row(row), rows.cols)); });
}

void ActivationStore::scatter_add(const TokenOf& token_of, ConstMatrix rows, int64_t first_column) {
  const Matrix sums = visiting_.matrix(rows.rows, first_column + rows.cols);
  gather(token_of, sums);
  add_into(rows, sums.with_cols({first_column, rows.cols}));
  parallel_rows(sums, [&](int64_t row) {
    const int64_t offset = token_of(row) * row_bytes();
    const auto bytes = std::as_bytes(std::span(sums.row(row), sums.cols));
    if (spill_ && offset >= memory()) {
      spill_->write(offset - memory(), bytes);
    } else {
      std::ranges::copy(bytes, &resident_.bytes()[offset]);
    }
  });
}

}  // namespace tare
