#include "audit/degeneracy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/strings.h"
#include "kernels/convert.h"
#include "model/conventions.h"

namespace tare {
namespace {

// Of the channels' sums of squares.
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
  const bool is_bell = kurtosis > 2.2 && kurtosis < 5 && std::abs(sum / count) < 0.1 * std::sqrt(variance);
  return !is_bell || variance < 1e-8 || variance > 4 || is_uneven(of_rows) || is_uneven(of_columns);
}

}  // namespace tare
