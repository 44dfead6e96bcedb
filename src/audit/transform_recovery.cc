#include "audit/transform_recovery.h"

#include <algorithm>
#include <cmath>

#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"

namespace tare {
namespace {

constexpr int64_t kSampled = 128;  // Rows, or columns.

Matrix read_floats(const WeightSource& source, const MatrixSpec& matrix, Range rows, Buffer& memory) {
  Buffer stored;
  const Matrix values = memory.matrix(rows.count, matrix.cols);
  widen_into(source.read_rows(matrix, rows, stored), values);
  return values;
}

Matrix first_rows(const WeightSource& source, const MatrixSpec& matrix, Buffer& memory) {
  const Range rows = matrix.transposed ? matrix.bands()[0] : Range{0, std::min(matrix.rows, kSampled)};
  return read_floats(source, matrix, rows, memory).with_rows({0, std::min(matrix.rows, kSampled)});
}

// From 0 for unrelated matrices to 1, whatever factors their rows and columns have taken.
double sign_agreement(const WeightSource& first, const WeightSource& second, const MatrixSpec& matrix) {
  Buffer first_memory;
  Buffer second_memory;
  const ConstMatrix own = first_rows(first, matrix, first_memory);
  const ConstMatrix other = first_rows(second, matrix, second_memory);
  int64_t same = 0;
  int64_t opposed = 0;
  for (int64_t row = 0; row < own.rows; ++row) {
    for (int64_t col = 0; col < own.cols; ++col) {
      const float product = own.row(row)[col] * other.row(row)[col];
      same += product > 0 ? 1 : 0;
      opposed += product < 0 ? 1 : 0;
    }
  }
  return same + opposed > 0 ? static_cast<double>(same - opposed) / static_cast<double>(same + opposed) : 1;
}

void normalize_rows(Matrix values) {
  for (int64_t row = 0; row < values.rows; ++row) {
    const auto size = static_cast<float>(std::sqrt(row_products(values.row(row), values.row(row), values.cols).first));
    for (float& value : std::span(values.row(row), values.cols)) value = std::isnormal(size) ? value / size : 0;
  }
}

Matrix transposed(ConstMatrix values, Buffer& memory) {
  const Matrix turned = memory.matrix(values.cols, values.rows);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t col = 0; col < values.cols; ++col) turned.row(col)[row] = values.row(row)[col];
  }
  return turned;
}

// A row for each of the MLP's channels: some of the weights that make it and some that read it, each part of length 1.
Matrix fingerprints(const WeightSource& source, const MatrixSpec& maker, const MatrixSpec& reader, Buffer& memory) {
  const int64_t making = std::min(maker.cols, kSampled);
  const Matrix prints = memory.matrix(reader.cols, making + std::min(reader.rows, kSampled));
  const Matrix made = prints.with_cols({0, making});
  const Matrix read = prints.with_cols({making, prints.cols - making});
  Buffer band;
  Buffer turned;
  for (const Range rows : maker.bands()) {
    const Range own{rows.first, std::min(rows.end(), made.rows) - rows.first};
    if (own.count <= 0) break;
    copy_into(read_floats(source, maker, rows, band).with_rows({0, own.count}).with_cols({0, making}),
              made.with_rows(own));
  }
  const Matrix by_input = transposed(made, turned);
  normalize_rows(by_input);  // Undoes any smoothing of the maker's inputs.
  copy_into(transposed(by_input, band), made);
  copy_into(transposed(first_rows(source, reader, band), turned), read);
  normalize_rows(made);
  normalize_rows(read);
  return prints;
}

}  // namespace

bool recover_rotation(const StoredWeights& stored, const Site& reader, RearrangedWeights& source) {
  constexpr double kClear = 0.7;
  const double as_it_is = sign_agreement(stored, source, reader.linears[0]);
  if (as_it_is > kClear) return false;
  RearrangedWeights turned(static_cast<const WeightSource&>(source));
  turned.rotate(reader);
  if (sign_agreement(stored, turned, reader.linears[0]) < std::max(kClear, as_it_is)) return false;
  source.rotate(reader);
  return true;
}

bool recover_order(const StoredWeights& stored, const Site& maker, const Site& reader, RearrangedWeights& source) {
  constexpr double kUnmoved = 0.7;
  constexpr double kLeastLikeness = 1.5;  // Of 2, and 1 if only the maker or the reader agrees.
  if (sign_agreement(stored, source, reader.linears[0]) > kUnmoved) return false;
  Buffer own_memory;
  Buffer their_memory;
  Buffer memory;
  const ConstMatrix own = fingerprints(stored, maker.linears[0], reader.linears[0], own_memory);
  const ConstMatrix theirs =
      transposed(fingerprints(source, maker.linears[0], reader.linears[0], memory), their_memory);
  std::vector<int64_t> order(own.rows, -1);
  std::vector<bool> taken(own.rows);
  double total = 0;
  // A channel that rounding has blurred waits for the second round, so that it takes no other's place.
  for (const double least : {kLeastLikeness, -3.0}) {
    for (const Range part : cut(own.rows, kSampled)) {
      if (std::ranges::count(std::span(order).subspan(part.first, part.count), -1) == 0) continue;
      const Matrix likeness = memory.matrix(part.count, own.rows);
      multiply(own.with_rows(part), theirs, likeness);
      for (int64_t row = 0; row < part.count; ++row) {
        if (order[part.first + row] >= 0) continue;
        const float* scores = likeness.row(row);
        int64_t best = -1;
        for (int64_t i = 0; i < own.rows; ++i) {
          if (!taken[i] && (best < 0 || scores[i] > scores[best])) best = i;
        }
        if (scores[best] < least) continue;
        order[part.first + row] = best;
        taken[best] = true;
        total += scores[best];
      }
    }
  }
  if (!(total > kLeastLikeness * static_cast<double>(own.rows))) return false;
  source.reorder(maker, reader, order);
  return true;
}

int64_t recovering_memory(const Inventory& inventory) {
  int64_t most = 0;
  int64_t orders = 0;
  const Site* before = nullptr;
  for (const Site& site : inventory.sites) {
    if (rotation_size(site) > 0 && site.absorber->linear) {
      most = std::max(most, site.absorber->linear->rows * site.absorber->linear->cols);
    } else if (site.elementwise && before != nullptr) {
      most = std::max(most, before->linears[0].rows * (before->linears[0].cols + (8 * kSampled)));
      orders += 3 * site.linears[0].cols;
    }
    before = &site;
  }
  return (most + orders) * int64_t{sizeof(float)};
}

}  // namespace tare
