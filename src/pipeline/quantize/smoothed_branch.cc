#include "pipeline/quantize/smoothed_branch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/smoothing.h"
#include "methods/weight_survey.h"

namespace tare {
namespace {

using Readers = std::vector<const Site*>;

// For each absorber that is to take divisors, every site that reads what it makes, quantized or not.
std::vector<Readers> folds_of(const Plan& plan, const Inventory& inventory) {
  std::vector<Readers> folds;
  std::unordered_map<const Absorber*, size_t> index;
  for (const Site& site : inventory.sites) {
    if (!plan.takes(site, kSmoothing) || plan.treatment_of(site)->pre_scaled) continue;
    if (index.emplace(site.absorber.get(), folds.size()).second) folds.emplace_back();
  }
  for (const Site& site : inventory.sites) {
    if (const auto fold = index.find(site.absorber.get()); fold != index.end()) folds[fold->second].push_back(&site);
  }
  return folds;
}

template <class Value>
const Value* find_in(const std::unordered_map<std::string, Value>& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry != map.end() ? &entry->second : nullptr;
}

}  // namespace

std::unordered_set<std::string> transformed_tensors(const Plan& plan, const Inventory& inventory) {
  std::unordered_set<std::string> names;
  for (const Readers& readers : folds_of(plan, inventory)) {
    names.insert({readers[0]->absorber->tensor, readers[0]->absorber->bias});
    for (const Site* site : readers) {
      for (const MatrixSpec& linear : site->linears) names.insert(linear.weight_name());
    }
  }
  const Site* before = nullptr;
  for (const Site& site : inventory.sites) {
    if (plan.takes(site, kRotation)) names.insert({site.absorber->tensor, site.absorber->bias});
    if (plan.takes(site, kCentering)) {
      names.insert(site.absorber->bias);
      for (const MatrixSpec& linear : site.linears) names.insert(linear.name("bias"));
    }
    if (before != nullptr && plan.takes(site, kChannelOrder)) {
      for (const MatrixSpec& linear : before->linears) names.insert({linear.weight_name(), linear.name("bias")});
    }
    if (plan.takes(site, kRotation | kChannelOrder)) names.insert(site.linears[0].weight_name());
    before = &site;
  }
  return names;
}

SmoothedBranch::SmoothedBranch(const Plan& plan, const Inventory& parts, const WeightSource& source,
                               Observations& observations)
    : WeightView(source), plan_(plan) {
  for (const Readers& readers : folds_of(plan, parts)) {
    const Absorber& absorber = *readers[0]->absorber;
    std::vector<float> divisors = choose(readers, &absorber, observations);
    if (divisors.empty()) continue;
    if (absorber.linear) {
      fold_into_rows(absorber, divisors);
    } else {
      fold_into_norm(absorber, divisors);
    }
    scale_inputs(readers, std::move(divisors));
  }
  for (const Site& site : parts.sites) {
    if (!plan.takes(site, kSmoothing) || !plan.treatment_of(site)->pre_scaled || !input_divisors(site).empty())
      continue;
    std::vector<float> divisors = choose({&site}, nullptr, observations);
    if (divisors.empty()) continue;
    // The weights answer the factors as they will be stored.
    for (float& value : divisors) value = 1 / value;
    round_to(plan.float_type, divisors);
    for (float& value : divisors) value = 1 / value;
    scale_inputs({&site}, std::move(divisors));
    for (const MatrixSpec& linear : site.linears) unabsorbed_.insert(linear.module);
  }
}

// Empty if no token came this way.
std::vector<float> SmoothedBranch::choose(const Readers& readers, const Absorber* absorber,
                                          Observations& observations) {
  Channels inputs;
  std::vector<const MatrixSpec*> matrices;
  const Treatment* treatment = nullptr;
  std::unordered_set<const Seen*> merged;
  for (const Site* site : readers) {
    if (!plan_.takes(*site, kSmoothing)) continue;
    if (treatment == nullptr) treatment = plan_.treatment_of(*site);
    const Seen& seen = observations.input(*site);
    seen.top({}, site->linears[0].module);
    if (merged.insert(&seen).second) inputs.merge(seen.channels);
    for (const MatrixSpec& linear : site->linears) matrices.push_back(&linear);
  }
  if (treatment == nullptr || inputs.rows == 0) return {};
  std::vector<int64_t> sources(matrices[0]->cols);
  for (int64_t i = 0; i < std::ssize(sources); ++i) sources[i] = absorber != nullptr ? absorber->source_of(i) : i;
  const WeightSurvey weights(matrices, source());
  return choose_divisors(treatment->method.smoothing,
                         {*treatment->scheme, inputs, weights.columns, weights.sample, sources});
}

// The gain is rounded first, and the divisors become those that it really has.
void SmoothedBranch::fold_into_norm(const Absorber& norm, std::vector<float>& divisors) {
  std::vector<float> gains = read_vector(*this, norm.tensor);
  std::vector<float> divided(gains.size());
  for (size_t i = 0; i < gains.size(); ++i) {
    divided[i] = ((gains[i] + norm.gain_offset) / divisors[i]) - norm.gain_offset;
  }
  const DType stored = source().find(norm.tensor)->dtype;
  round_to(plan_.float_type == DType::kF16 ? DType::kF16 : stored, divided);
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

void SmoothedBranch::fold_into_rows(const Absorber& rows, const std::vector<float>& divisors) {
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

void SmoothedBranch::scale_inputs(const Readers& readers, std::vector<float> divisors) {
  const Factors shared = std::make_shared<const std::vector<float>>(std::move(divisors));
  for (const Site* site : readers) {
    for (const MatrixSpec& linear : site->linears) columns_.emplace(linear.module, shared);
  }
}

FloatRows SmoothedBranch::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  return read(matrix, rows, unabsorbed_.contains(matrix.module) ? nullptr : find_in(columns_, matrix.module), buffer);
}

FloatRows SmoothedBranch::read_scaled_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  return read(matrix, rows, find_in(columns_, matrix.module), buffer);
}

FloatRows SmoothedBranch::read(const MatrixSpec& matrix, Range rows, const Factors* columns, Buffer& buffer) const {
  const std::vector<float>* factors = find_in(rows_, matrix.module);
  if (columns == nullptr && factors == nullptr) return source().read_rows(matrix, rows, buffer);
  const Matrix values = buffer.matrix(rows.count, matrix.cols);
  widen_into(source().read_rows(matrix, rows, stored_), values);
  if (columns != nullptr) scale_columns(values, **columns, values);
  if (factors != nullptr) {
    parallel_rows(values, [&](int64_t row) {
      const float factor = (*factors)[(rows.first + row) % matrix.expert_rows()];
      for (float& value : std::span(values.row(row), values.cols)) value *= factor;
    });
  }
  return as_rows(values.data, values.rows, values.cols);
}

std::span<const float> SmoothedBranch::input_divisors(const Site& site) const {
  const Factors* columns = find_in(columns_, site.linears[0].module);
  return columns != nullptr ? **columns : std::span<const float>();
}

std::span<const float> SmoothedBranch::value_divisors(const CacheSpec& cache) const {
  const std::vector<float>* divisors = find_in(cached_values_, cache.values);
  return divisors != nullptr ? *divisors : std::span<const float>();
}

std::vector<float> SmoothedBranch::pre_scale(const Site& site) const {
  std::vector<float> factors;
  if (!unabsorbed_.contains(site.linears[0].module)) return factors;
  for (const float divisor : input_divisors(site)) factors.push_back(1 / divisor);
  return factors;
}

}  // namespace tare
