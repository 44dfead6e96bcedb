#include "transforms/rearranged_weights.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "model/weights.h"

namespace tare {
namespace {

int64_t power_of_two_in(int64_t size) { return size & -size; }

// rows = Sylvester's Hadamard matrix, scaled to be its own inverse, x each run of `size` rows.
void turn_rows(Matrix rows, int64_t size) {
  const float half_root = std::sqrt(0.5F);
  for (int64_t gap = 1; gap < size; gap *= 2) {
    for (int64_t row = 0; row < rows.rows; ++row) {
      if ((row & gap) != 0) continue;
      float* first = rows.row(row);
      float* second = rows.row(row + gap);
      for (int64_t col = 0; col < rows.cols; ++col) {
        const float sum = (first[col] + second[col]) * half_root;
        second[col] = (first[col] - second[col]) * half_root;
        first[col] = sum;
      }
    }
  }
}

void turn_heads(const Absorber& values, Matrix rows) {
  const int64_t heads = divide_up(rows.rows - values.first_row, values.head_stride);
  parallel_for(heads, 1, [&](int64_t head, int64_t /*end*/) {
    turn_rows(rows.with_rows({values.first_row + (head * values.head_stride), values.head_size}),
              power_of_two_in(values.head_size));
  });
}

}  // namespace

int64_t rotation_size(const Site& site) {
  const bool attends = site.role == Role::kAttention || site.role == Role::kLatentAttention;
  if (!attends || !site.absorber || !site.absorber->linear || site.absorber->gated) return 0;
  const int64_t size = power_of_two_in(site.absorber->head_size);
  return size > 1 ? size : 0;
}

bool can_shift(const Site& site) {
  return site.bias && site.role != Role::kExpert && site.absorber && site.absorber->passes_shifts &&
         !site.absorber->bias.empty();
}

void RearrangedWeights::rotate(const Site& reader) {
  const Absorber& values = *reader.absorber;
  changes_[reader.linears[0].module].turned_columns = rotation_size(reader);
  changes_[values.linear.value_or(MatrixSpec()).module].turned_rows = reader.absorber;
  if (values.bias.empty()) return;
  std::vector<float> biases = read_vector(*this, values.bias);
  turn_heads(values, {biases.data(), std::ssize(biases), 1});
  change_vector(values.bias, std::move(biases));
}

void RearrangedWeights::reorder(const Site& maker, const Site& reader, const std::vector<int64_t>& order) {
  const int64_t width = std::ssize(order);
  changes_[reader.linears[0].module].column_order.assign(order.begin(), order.end());
  for (const MatrixSpec& linear : maker.linears) {
    std::vector<int32_t>& rows = changes_[linear.module].row_order;
    rows.resize(linear.rows);
    for (int64_t row = 0; row < linear.rows; ++row) {
      rows[row] = static_cast<int32_t>((row / width * width) + order[row % width]);
    }
    if (!maker.bias) continue;
    const std::vector<float> before = read_vector(*this, linear.name("bias"));
    std::vector<float> biases(before.size());
    std::ranges::transform(rows, biases.begin(), [&](int32_t row) { return before[row]; });
    change_vector(linear.name("bias"), std::move(biases));
  }
}

void RearrangedWeights::shift(const Site& reader, std::span<const float> shifts) {
  const Absorber& maker = *reader.absorber;
  const std::vector<float> before = read_vector(*this, maker.bias);
  std::vector<float> after = before;
  std::vector<float> taken(reader.linears[0].cols);
  for (int64_t channel = 0; channel < std::ssize(taken); ++channel) {
    taken[channel] = shifts[maker.source_of(channel)];
    after[maker.row_of(channel)] = before[maker.row_of(channel)] - taken[channel];
  }
  change_vector(maker.bias, std::move(after));
  Buffer band;
  Buffer widened;
  for (const MatrixSpec& linear : reader.linears) {
    std::vector<float> biases = read_vector(*this, linear.name("bias"));
    for (const Range rows : linear.bands()) {
      const Matrix weights = widened.matrix(rows.count, linear.cols);
      widen_into(read_rows(linear, rows, band), weights);
      if (!std::isfinite(amax(weights))) refuse_non_finite(*find(linear.weight_name()));
      parallel_rows(weights, [&](int64_t row) {
        biases[rows.first + row] += static_cast<float>(row_products(weights.row(row), taken.data(), linear.cols).mixed);
      });
    }
    change_vector(linear.name("bias"), std::move(biases));
  }
}

void RearrangedWeights::restore() {
  changes_.clear();
  whole_module_.clear();
  restore_vectors();
}

Matrix RearrangedWeights::read_whole(const MatrixSpec& matrix, const Change& change) const {
  const Matrix whole = whole_.matrix(matrix.rows, matrix.cols);
  if (whole_module_ == matrix.module) return whole;
  whole_module_.clear();
  for (const Range band : matrix.bands()) widen_into(source().read_rows(matrix, band, stored_), whole.with_rows(band));
  if (change.turned_rows) turn_heads(*change.turned_rows, whole);
  whole_module_ = matrix.module;
  return whole;
}

FloatRows RearrangedWeights::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  const auto found = changes_.find(matrix.module);
  if (found == changes_.end()) return source().read_rows(matrix, rows, buffer);
  const Change& change = found->second;
  const Matrix values = buffer.matrix(rows.count, matrix.cols);
  if (change.turned_rows || !change.row_order.empty()) {
    const ConstMatrix whole = read_whole(matrix, change);
    parallel_rows(values, [&](int64_t row) {
      const int64_t from = change.row_order.empty() ? rows.first + row : change.row_order[rows.first + row];
      std::copy_n(whole.row(from), values.cols, values.row(row));
    });
  } else {
    widen_into(source().read_rows(matrix, rows, stored_), values);
    parallel_rows(values, [&](int64_t row) {
      turn_rows({values.row(row), values.cols, 1}, change.turned_columns);
      if (change.column_order.empty()) return;
      const std::vector<float> before(values.row(row), values.row(row) + values.cols);
      std::ranges::transform(change.column_order, values.row(row), [&](int32_t col) { return before[col]; });
    });
  }
  return as_rows(values.data, values.rows, values.cols);
}

}  // namespace tare
