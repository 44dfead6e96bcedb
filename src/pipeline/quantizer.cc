#include "pipeline/quantizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "kernels/convert.h"
#include "pipeline/kept_tensors.h"

namespace tare {
namespace {

// Engines give all of a layer's experts one input scale per product, so an expert that no token reached has one too.
std::string input_scale_name(const Site& site) {
  return site.unit() + (site.split == Split::kInputs ? ".down" : ".up");
}

double weight_count(const Site& site) {
  double count = 0;
  for (const MatrixSpec& linear : site.linears) count += static_cast<double>(linear.rows * linear.cols);
  return count;
}

void require_representable(const SquaredSums& sums, FloatRows band, const TensorInfo& tensor, const Format& format) {
  if (std::isfinite(sums.weight) && std::isfinite(sums.error)) return;
  const float top = amax(band);
  if (!std::isfinite(top)) refuse_non_finite(tensor);
  if (format.scale != DType::kF16) return;  // Only the squares overflowed.
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = fmt::format("its values reach {}, which is too much for scales in F16", top),
               .remedy = "exclude it, or choose another layout"});
}

}  // namespace

Quantizer::Quantizer(const Plan& plan, const Subject& subject, ResultSink sink, Demands demands)
    : plan_(plan),
      source_(subject.source),
      sink_(std::move(sink)),
      demands_(std::move(demands)),
      observations_(plan),
      own_tensors_(smoothed_tensors(plan, subject.inventory)) {
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr && own_tensors_.contains(decision.tensor.name)) {
      own_floats_.emplace(decision.tensor.name, &decision);
    }
  }
}

std::vector<GroupMember> Quantizer::members_of(const Site& site, SmoothedBranch& weights) {
  const Scheme& scheme = *plan_.treatment_of(site)->scheme;
  std::vector<GroupMember> group;
  for (const MatrixSpec& matrix : site.linears) {
    const TensorInfo& tensor = *source_.find(matrix.weight_name());
    const auto for_each_band = [this, &matrix, &weights](const std::function<void(FloatRows)>& visit) {
      for (const Range rows : matrix.bands()) visit(weights.read_rows(matrix, rows, band_));
    };
    GroupMember& member = group.emplace_back(0.0F, for_each_band, tensor.dtype);
    if (!scheme.weights.tensor_scale && !(scheme.weights.element == kInt4 && scheme.has_static_inputs())) continue;
    member.for_each_band([&](FloatRows band) {
      const float top = amax(band);
      if (!std::isfinite(top)) refuse_non_finite(tensor);
      member.amax = std::max(member.amax, top);
    });
  }
  if (site.role == Role::kExpert) {  // Engines and ModelOpt hold an expert's gate and up as one matrix.
    const float top = std::ranges::max(group, {}, &GroupMember::amax).amax;
    for (GroupMember& member : group) member.amax = top;
  }
  return group;
}

std::optional<Solver> Quantizer::solver_for(const Site& site) {
  const Treatment& treatment = *plan_.treatment_of(site);
  if (!treatment.method->solves) return std::nullopt;
  Solver solver(demands_(site), treatment.scheme->weights);
  if (solver.is_usable()) return solver;
  for (const MatrixSpec& linear : site.linears) unsolved_.push_back(linear.module);
  return std::nullopt;
}

float Quantizer::round_weights(const Site& site, SmoothedBranch& weights) {
  const Treatment& treatment = *plan_.treatment_of(site);
  const Format& format = treatment.scheme->weights;
  const std::vector<GroupMember> group = members_of(site, weights);
  const std::vector<WeightRounding> roundings =
      (treatment.method->searches ? round_by_least_error : round_by_max)(group, format);
  BlockGram gram = observations_.input(site).gram;
  gram.divide_columns(weights.input_divisors(site));
  std::optional<Solver> solver = solver_for(site);
  int64_t output = 0;  // Counted over the group.
  const auto round = [&](FloatRows band, const WeightRounding& rounding) {
    if (solver) return solver->encode(band, output, rounding, codes_);
    return gram.sums.empty() ? encode(band, rounding, codes_) : weighted_.encode(band, rounding, gram, codes_);
  };
  for (size_t i = 0; i < group.size(); ++i) {
    const MatrixSpec& matrix = site.linears[i];
    SquaredSums sums;
    int64_t first_row = 0;
    group[i].for_each_band([&](FloatRows band) {
      const SquaredSums own = round(band, roundings[i]);
      require_representable(own, band, *source_.find(matrix.weight_name()), format);
      sums += own;
      sink_({.weights = {{&matrix, first_row, &codes_}}});
      first_row += band.rows;
      output += band.rows;
    });
    errors_.emplace_back(matrix.module, sums.weight > 0 ? std::sqrt(sums.error / sums.weight) : 0);
  }
  return std::ranges::max(group, {}, &GroupMember::amax).amax;
}

void Quantizer::keep_smoothed(const Inventory& parts, SmoothedBranch& weights) {
  for (const Parameter& parameter : parts.parameters) {
    const auto own = own_floats_.find(parameter.name);
    if (own == own_floats_.end()) continue;
    const Decision& decision = *own->second;
    if (decision.matrix) {
      for (const Range rows : decision.matrix->bands()) {
        keep_values(decision, rows.first * decision.matrix->cols, weights.read_rows(*decision.matrix, rows, band_),
                    sink_);
      }
    } else if (const std::vector<float>* values = weights.changed_vector(parameter.name)) {
      keep_values(decision, 0, as_rows(values->data(), 1, std::ssize(*values)), sink_);
    } else {
      copy_kept_tensor(decision, source_, band_, sink_);
    }
  }
}

void Quantizer::add_cache_scales(const Inventory& parts, const SmoothedBranch& weights, LayerResult& result) {
  for (const CacheSpec& cache : parts.caches) {
    if (plan_.cache == nullptr || !cache.has_scales) continue;
    const float keys = observations_.keys(cache).top({}, cache.keys);
    const float values = observations_.values(cache).top(weights.value_divisors(cache), cache.values);
    result.cache_scales.push_back({&cache, scale_for(keys, plan_.cache->top), scale_for(values, plan_.cache->top)});
  }
}

void Quantizer::finish(const Inventory& parts, const ProgressSink& progress_sink) {
  SmoothedBranch weights(plan_, parts, source_, observations_);
  keep_smoothed(parts, weights);
  LayerResult caches;
  add_cache_scales(parts, weights, caches);
  sink_(caches);
  std::vector<const Site*> sites;
  std::unordered_map<std::string, float> input_peaks;
  double total = 0;
  for (const Site& site : parts.sites) {
    if (!plan_.rounds || plan_.treatment_of(site) == nullptr) continue;
    sites.push_back(&site);
    total += weight_count(site);
    float& peak = input_peaks[input_scale_name(site)];
    peak = std::max(peak, observations_.input(site).top(weights.input_divisors(site), site.linears[0].module));
  }
  Progress progress(progress_sink, "quantizing", total);
  for (const Site* site : sites) {
    const std::optional<Format>& inputs = plan_.treatment_of(*site)->scheme->inputs;
    const LinearScales scales{.input = inputs ? scale_for(input_peaks[input_scale_name(*site)], inputs->largest()) : 1,
                              .weight_peak = round_weights(*site, weights),
                              .before = weights.pre_scale(*site)};
    for (const MatrixSpec& matrix : site->linears) sink_({.linear_scales = {{&matrix, scales}}});
    progress.advance(weight_count(*site));
  }
  for (const ExpertGroup& group : parts.expert_groups) {
    if (std::vector<int64_t> tokens = observations_.routed(group); !tokens.empty()) {
      expert_tokens_.emplace_back(group.module, std::move(tokens));
    }
  }
  progress.finish();
  observations_.clear();
}

}  // namespace tare
