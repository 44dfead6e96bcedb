#include "pipeline/smoothed_branch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/smoothing.h"

namespace tare {
namespace {

using Readers = std::vector<const Site*>;

bool wants_smoothing(const Plan& plan, const Site& site) {
  const Treatment* treatment = plan.treatment_of(site);
  return treatment != nullptr && treatment->smoothed;
}

// For each absorber that is to take divisors, every site that reads what it makes, quantized or not.
std::vector<Readers> folds_of(const Plan& plan, const Inventory& inventory) {
  std::vector<Readers> folds;
  std::unordered_map<const Absorber*, size_t> index;
  for (const Site& site : inventory.sites) {
    if (!wants_smoothing(plan, site) || plan.treatment_of(site)->pre_scaled) continue;
    if (index.emplace(site.absorber.get(), folds.size()).second) folds.emplace_back();
  }
  for (const Site& site : inventory.sites) {
    if (const auto fold = index.find(site.absorber.get()); fold != index.end()) folds[fold->second].push_back(&site);
  }
  return folds;
}

// The columns' statistics, and rows taken evenly from all the matrices.
class WeightSurvey {
 public:
  WeightSurvey(const std::vector<const MatrixSpec*>& matrices, const WeightSource& source) {
    constexpr int64_t kSampleRows = 192;
    int64_t total = 0;
    for (const MatrixSpec* matrix : matrices) total += matrix->rows;
    sample = memory_.matrix(std::min(total, kSampleRows), matrices[0]->cols);
    Buffer stored;
    Buffer wide;
    int64_t taken = 0;
    for (const MatrixSpec* matrix : matrices) {
      for (const Range rows : matrix->bands()) {
        const Matrix band = wide.matrix(rows.count, matrix->cols);
        widen_into(source.read_rows(*matrix, rows, stored), band);
        for (; taken < sample.rows && taken * total / sample.rows < columns.rows + band.rows; ++taken) {
          copy_into(band.with_rows({(taken * total / sample.rows) - columns.rows, 1}), sample.with_rows({taken, 1}));
        }
        columns.add(band);
      }
    }
  }

  Channels columns;
  Matrix sample;

 private:
  Buffer memory_;
};

template <class Value>
const Value* find_in(const std::unordered_map<std::string, Value>& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry != map.end() ? &entry->second : nullptr;
}

}  // namespace

std::unordered_set<std::string> smoothed_tensors(const Plan& plan, const Inventory& inventory) {
  std::unordered_set<std::string> names;
  for (const Readers& readers : folds_of(plan, inventory)) {
    names.insert({readers[0]->absorber->tensor, readers[0]->absorber->bias});
    for (const Site* site : readers) {
      for (const MatrixSpec& linear : site->linears) names.insert(linear.weight_name());
    }
  }
  return names;
}

SmoothedBranch::SmoothedBranch(const Plan& plan, const Inventory& parts, const WeightSource& source,
                               Observations& observations)
    : plan_(plan), source_(source) {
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
    if (!wants_smoothing(plan, site) || !plan.treatment_of(site)->pre_scaled || !input_divisors(site).empty()) continue;
    std::vector<float> divisors = choose({&site}, nullptr, observations);
    if (divisors.empty()) continue;
    // The weights answer the factors as they will be stored.
    for (float& value : divisors) value = 1 / value;
    round_to(plan.float_type, divisors);
    for (float& value : divisors) value = 1 / value;
    scale_inputs({&site}, std::move(divisors));
    unabsorbed_.insert(site.linears[0].module);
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
    if (!wants_smoothing(plan_, *site)) continue;
    if (treatment == nullptr) treatment = plan_.treatment_of(*site);
    const Seen& seen = observations.input(*site);
    seen.top({}, site->linears[0].module);
    if (merged.insert(&seen).second) inputs.merge(seen.channels);
    for (const MatrixSpec& linear : site->linears) matrices.push_back(&linear);
  }
  if (treatment == nullptr || inputs.rows == 0) return {};
  std::vector<int64_t> sources(matrices[0]->cols);
  for (int64_t i = 0; i < std::ssize(sources); ++i) sources[i] = absorber != nullptr ? absorber->source_of(i) : i;
  const WeightSurvey weights(matrices, source_);
  return choose_divisors(treatment->method->smoothing,
                         {*treatment->scheme, inputs, weights.columns, weights.sample, sources});
}

std::vector<float>& SmoothedBranch::load_vector(const std::string& tensor) {
  const auto [entry, added] = vectors_.try_emplace(tensor);
  if (!added) return entry->second;
  const TensorInfo& info = *source_.find(tensor);
  std::vector<float>& values = entry->second;
  values.resize(element_count(info.shape));
  source_.read_bytes(tensor, 0, stored_.resize(info.bytes()));
  widen_into({info.dtype, stored_.bytes().data(), 1, std::ssize(values)}, {values.data(), 1, std::ssize(values)});
  return values;
}

// The gain is rounded first, and the divisors become those that it really has.
void SmoothedBranch::fold_into_norm(const Absorber& norm, std::vector<float>& divisors) {
  std::vector<float>& gains = load_vector(norm.tensor);
  std::vector<float> divided(gains.size());
  for (size_t i = 0; i < gains.size(); ++i) {
    divided[i] = ((gains[i] + norm.gain_offset) / divisors[i]) - norm.gain_offset;
  }
  const DType stored = source_.find(norm.tensor)->dtype;
  round_to(plan_.float_type == DType::kF16 ? DType::kF16 : stored, divided);
  for (size_t i = 0; i < gains.size(); ++i) {
    const float actual = (gains[i] + norm.gain_offset) / (divided[i] + norm.gain_offset);
    const bool usable = std::isfinite(actual) && actual > 0;
    divisors[i] = usable ? actual : 1;
    if (usable) gains[i] = divided[i];
  }
  if (norm.bias.empty()) return;
  std::vector<float>& biases = load_vector(norm.bias);
  for (size_t i = 0; i < biases.size(); ++i) biases[i] /= divisors[i];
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
  std::vector<float>& biases = load_vector(rows.bias);
  for (size_t i = 0; i < biases.size(); ++i) biases[i] *= factors[i % factors.size()];
}

void SmoothedBranch::scale_inputs(const Readers& readers, std::vector<float> divisors) {
  const Factors shared = std::make_shared<const std::vector<float>>(std::move(divisors));
  for (const Site* site : readers) {
    for (const MatrixSpec& linear : site->linears) columns_.emplace(linear.module, shared);
  }
}

FloatRows SmoothedBranch::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) {
  const Factors* columns = find_in(columns_, matrix.module);
  const std::vector<float>* factors = find_in(rows_, matrix.module);
  if (columns == nullptr && factors == nullptr) return source_.read_rows(matrix, rows, buffer);
  const Matrix values = buffer.matrix(rows.count, matrix.cols);
  widen_into(source_.read_rows(matrix, rows, stored_), values);
  if (columns != nullptr) scale_columns(values, **columns, values);
  if (factors != nullptr) {
    parallel_rows(values, [&](int64_t row) {
      const float factor = (*factors)[(rows.first + row) % matrix.expert_rows()];
      for (float& value : std::span(values.row(row), values.cols)) value *= factor;
    });
  }
  return as_rows(values.data, values.rows, values.cols);
}

const std::vector<float>* SmoothedBranch::changed_vector(const std::string& tensor) const {
  return find_in(vectors_, tensor);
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
