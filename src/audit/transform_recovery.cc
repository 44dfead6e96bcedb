#include "audit/transform_recovery.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "model/conventions.h"
#include "transforms/steps/rotation.h"

namespace tare {
namespace {

constexpr int64_t kSampled = 128;  // So many rows or columns are compared.

Matrix read_floats(const WeightSource& source, const MatrixSpec& matrix, Range rows, Buffer& memory) {
  Buffer stored;
  const Matrix values = memory.matrix(rows.count, matrix.cols);
  widen_into(source.read_rows(matrix, rows, stored), values);
  return values;
}

Matrix first_rows(const WeightSource& source, const MatrixSpec& matrix, Buffer& memory) {
  const Range sampled{0, std::min(matrix.rows, kSampled)};
  return read_floats(source, matrix, matrix.transposed ? matrix.bands()[0] : sampled, memory).with_rows(sampled);
}

// Returns from 0 for unrelated matrices to 1 for equal signs. Scaling rows or columns does not change it.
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
  const Matrix scratch = memory.matrix(values.cols, values.rows);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t col = 0; col < values.cols; ++col) scratch.row(col)[row] = values.row(row)[col];
  }
  return scratch;
}

// Builds a row for each of the MLP's channels, from weights that produce it and weights that read it, each of norm 1.
Matrix fingerprints(const WeightSource& source, const MatrixSpec& producer, const MatrixSpec& reader, Buffer& memory) {
  const int64_t making = std::min(producer.cols, kSampled);
  const Matrix prints = memory.matrix(reader.cols, making + std::min(reader.rows, kSampled));
  const Matrix made = prints.with_cols({0, making});
  const Matrix read = prints.with_cols({making, prints.cols - making});
  Buffer band;
  Buffer scratch;
  for (const Range rows : producer.bands()) {
    const Range own{rows.first, std::min(rows.end(), made.rows) - rows.first};
    if (own.count <= 0) break;
    copy_into(read_floats(source, producer, rows, band).with_rows({0, own.count}).with_cols({0, making}),
              made.with_rows(own));
  }
  const Matrix by_input = transposed(made, scratch);
  normalize_rows(by_input);  // Undoes any smoothing of the producer's inputs.
  copy_into(transposed(by_input, band), made);
  copy_into(transposed(first_rows(source, reader, band), scratch), read);
  normalize_rows(made);
  normalize_rows(read);
  return prints;
}

// Whether some channel's sum of squares is far from the mean.
bool is_uneven(const std::vector<double>& energies) {
  constexpr double kRatio = 25;
  const double mean = std::reduce(energies.begin(), energies.end()) / static_cast<double>(energies.size());
  const auto [least, most] = std::ranges::minmax(energies);
  return !(least * kRatio > mean && most < kRatio * mean);
}

}  // namespace

std::string layer_of(const std::string& tensor) {
  for (const std::string_view part : split(tensor, '.')) {
    if (is_number(part)) return {tensor.data(), part.data() + part.size()};
  }
  return "";
}

bool is_degenerate(const WeightSource& source, const TensorInfo& tensor) {
  if (!is_plain_float(tensor.dtype) || tensor.bytes() == 0 || tensor.shape.empty() || tensor.name.ends_with("bias")) {
    return false;
  }
  const int64_t cols = tensor.shape.back();
  const int64_t row_bytes = cols * dtype_bytes(tensor.dtype);
  std::vector<double> of_rows(tensor.bytes() / row_bytes);
  std::vector<double> of_columns(cols);
  double sum = 0;
  double fourth = 0;
  Buffer stored;
  std::vector<float> values(cols);
  for (int64_t row = 0; row < std::ssize(of_rows); ++row) {
    source.read_bytes(tensor.name, row * row_bytes, stored.resize(row_bytes));
    widen_into({tensor.dtype, stored.bytes().data(), 1, cols}, {values.data(), 1, cols});
    for (int64_t col = 0; col < cols; ++col) {
      const double square = static_cast<double>(values[col]) * values[col];
      of_rows[row] += square;
      of_columns[col] += square;
      sum += values[col];
      fourth += square * square;
    }
  }
  if (tensor.shape.size() == 1) return is_uneven(of_columns);
  if (of_rows.size() < 16) return false;  // A router's few rows are uneven by chance.
  const auto count = static_cast<double>(element_count(tensor.shape));
  const double variance = std::reduce(of_rows.begin(), of_rows.end()) / count;
  const double kurtosis = fourth / count / (variance * variance);  // A normal distribution has 3.
  const bool is_bell_curve = kurtosis > 2.2 && kurtosis < 5 && std::abs(sum / count) < 0.1 * std::sqrt(variance);
  return !is_bell_curve || variance < 1e-8 || variance > 4 || is_uneven(of_rows) || is_uneven(of_columns);
}

bool recover_rotation(const StoredWeights& stored, const Site& reader, RearrangedWeights& source) {
  constexpr double kClear = 0.7;
  const double as_it_is = sign_agreement(stored, source, reader.linears[0]);
  if (as_it_is > kClear) return false;
  RearrangedWeights scratch(static_cast<const WeightSource&>(source));
  rotate_values(reader, scratch);
  if (sign_agreement(stored, scratch, reader.linears[0]) < std::max(kClear, as_it_is)) return false;
  rotate_values(reader, source);
  return true;
}

bool recover_order(const StoredWeights& stored, const Site& producer, const Site& reader, RearrangedWeights& source) {
  constexpr double kUnmoved = 0.7;
  constexpr double kLeastLikeness = 1.5;  // The most is 2, or 1 if only one of the two linears agrees.
  if (sign_agreement(stored, source, reader.linears[0]) > kUnmoved) return false;
  Buffer own_memory;
  Buffer their_memory;
  Buffer memory;
  const ConstMatrix own = fingerprints(stored, producer.linears[0], reader.linears[0], own_memory);
  const ConstMatrix theirs =
      transposed(fingerprints(source, producer.linears[0], reader.linears[0], memory), their_memory);
  std::vector<int64_t> order(own.rows, -1);
  std::vector<bool> taken(own.rows);
  double total = 0;
  // A channel that rounding has blurred waits for the second round, so that it takes no other's place.
  for (const double least : {kLeastLikeness, -3.0}) {
    for (const Range part : cut(own.rows, kSampled)) {
      if (!contains(std::span(order).subspan(part.first, part.count), -1)) continue;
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
  source.reorder_channels(producer, reader, order);
  return true;
}

int64_t recovery_memory(const Inventory& inventory) {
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
