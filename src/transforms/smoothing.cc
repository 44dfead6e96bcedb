#include "transforms/smoothing.h"

#include <cmath>

#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "methods/weight_survey.h"
#include "model/weights.h"

namespace tare {
namespace {

template <class Value>
const Value* find_in(const std::unordered_map<std::string, Value>& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry != map.end() ? &entry->second : nullptr;
}

}  // namespace

void SmoothedWeights::fold(const std::vector<const Site*>& readers, std::vector<float> divisors) {
  const Absorber& absorber = *readers[0]->absorber;
  if (absorber.linear) {
    fold_into_rows(absorber, divisors);
  } else {
    fold_into_norm(absorber, divisors);
  }
  scale_inputs(readers, std::move(divisors));
}

void SmoothedWeights::pre_scale(const Site& site, std::vector<float> divisors) {
  // The weights must match the reciprocals as they will be stored.
  for (float& value : divisors) value = 1 / value;
  round_to(float_type_, divisors);
  for (float& value : divisors) value = 1 / value;
  scale_inputs({&site}, std::move(divisors));
  for (const MatrixSpec& linear : site.linears) pre_scaled_.insert(linear.module);
}

// The new gain is rounded to its stored type, and the divisors are corrected to those that the rounded gain implies.
void SmoothedWeights::fold_into_norm(const Absorber& norm, std::vector<float>& divisors) {
  std::vector<float> gains = read_vector(*this, norm.tensor);
  std::vector<float> divided(gains.size());
  for (size_t i = 0; i < gains.size(); ++i) {
    divided[i] = ((gains[i] + norm.gain_offset) / divisors[i]) - norm.gain_offset;
  }
  const DType stored = source().find(norm.tensor)->dtype;
  round_to(float_type_ == DType::kF16 ? DType::kF16 : stored, divided);
  for (size_t i = 0; i < gains.size(); ++i) {
    const float actual = (gains[i] + norm.gain_offset) / (divided[i] + norm.gain_offset);
    const bool usable = std::isfinite(actual) && actual > 0;
    divisors[i] = usable ? actual : 1;
    if (usable) gains[i] = divided[i];
  }
  for (int64_t i = 0; i < std::ssize(divisors); ++i) divisors[i] = divisors[norm.source_of(i)];
  change_vector(norm.tensor, std::move(gains));
  if (norm.bias.empty()) return;
  std::vector<float> biases = read_vector(*this, norm.bias);
  for (size_t i = 0; i < biases.size(); ++i) biases[i] /= divisors[i];
  change_vector(norm.bias, std::move(biases));
}

void SmoothedWeights::fold_into_rows(const Absorber& rows, const std::vector<float>& divisors) {
  std::vector<float>& factors = rows_[rows.linear->module];
  factors.assign(rows.linear->expert_rows(), 1);
  std::vector<float> made(divisors.size() / rows.repeats);
  for (int64_t channel = 0; channel < std::ssize(divisors); ++channel) {
    factors[rows.row_of(channel)] = std::pow(divisors[channel], -rows.power);
    made[rows.source_of(channel)] = divisors[channel];
  }
  if (!rows.cache.empty()) cached_values_[rows.cache] = std::move(made);
  if (rows.bias.empty()) return;
  std::vector<float> biases = read_vector(*this, rows.bias);
  for (size_t i = 0; i < biases.size(); ++i) biases[i] *= factors[i % factors.size()];
  change_vector(rows.bias, std::move(biases));
}

void SmoothedWeights::scale_inputs(const std::vector<const Site*>& readers, std::vector<float> divisors) {
  const Factors shared = std::make_shared<const std::vector<float>>(std::move(divisors));
  for (const Site* site : readers) {
    for (const MatrixSpec& linear : site->linears) columns_.emplace(linear.module, shared);
  }
}

FloatRows SmoothedWeights::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  return read(matrix, rows, pre_scaled_.contains(matrix.module) ? nullptr : find_in(columns_, matrix.module), buffer);
}

FloatRows SmoothedWeights::read_scaled_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  return read(matrix, rows, find_in(columns_, matrix.module), buffer);
}

FloatRows SmoothedWeights::read(const MatrixSpec& matrix, Range rows, const Factors* columns, Buffer& buffer) const {
  const std::vector<float>* factors = find_in(rows_, matrix.module);
  if (columns == nullptr && factors == nullptr) return source().read_rows(matrix, rows, buffer);
  const Matrix values = read_widened(source(), matrix, rows, buffer);
  if (columns != nullptr) scale_columns(values, **columns, values);
  if (factors != nullptr) scale_rows(values, std::span(*factors).subspan(rows.first % matrix.expert_rows()));
  return as_rows(values.data, values.rows, values.cols);
}

std::span<const float> SmoothedWeights::input_divisors(const Site& site) const {
  const Factors* columns = find_in(columns_, site.linears[0].module);
  return columns != nullptr ? **columns : std::span<const float>();
}

std::span<const float> SmoothedWeights::value_divisors(const CacheSpec& cache) const {
  const std::vector<float>* divisors = find_in(cached_values_, cache.values);
  return divisors != nullptr ? *divisors : std::span<const float>();
}

std::vector<float> SmoothedWeights::pre_quant_scale(const Site& site) const {
  std::vector<float> factors;
  if (!pre_scaled_.contains(site.linears[0].module)) return factors;
  for (const float divisor : input_divisors(site)) factors.push_back(1 / divisor);
  return factors;
}

LinearBasis SmoothedWeights::smoothed(const MatrixSpec& matrix, LinearBasis basis) const {
  const Factors* columns = find_in(columns_, matrix.module);
  if (columns != nullptr && !pre_scaled_.contains(matrix.module)) basis.input_divisors = **columns;
  if (const std::vector<float>* factors = find_in(rows_, matrix.module)) basis.output_factors = *factors;
  return basis;
}

}  // namespace tare
