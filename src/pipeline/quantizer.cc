#include "pipeline/quantizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

float static_scale(const Peak& peak, const Format& format, const std::string& module) {
  if (std::isfinite(peak.value())) return scale_for(peak.value(), format.largest());
  throw Error({.place = module,
               .cause = "its activations are NaN or infinite on the calibration text",
               .remedy = "check the weights before it and the values in config.json"});
}

// Engines give all of a layer's experts one input scale per product, so an expert that no token reached has one too.
std::string input_name(const Site& site) {
  if (site.experts_module.empty()) return site.linears[0].module;
  return site.experts_module + (site.split == Split::kInputs ? ".*.down" : ".*.up");
}

double weight_count(const Site& site) {
  double count = 0;
  for (const MatrixSpec& linear : site.linears) count += static_cast<double>(linear.rows * linear.cols);
  return count;
}

}  // namespace

Quantizer::Quantizer(const Plan& plan, const WeightSource& source, ResultSink sink)
    : plan_(plan), source_(source), sink_(std::move(sink)) {}

void Quantizer::see_input(const Site& site, ConstMatrix rows) {
  if (plan_.scheme_of(site) != nullptr) inputs_[input_name(site)].add(rows);
}

void Quantizer::see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) {
  if (plan_.recipe.cache == nullptr || !cache.has_scales) return;
  caches_[cache.keys].keys.add(keys);
  caches_[cache.keys].values.add(values);
}

void Quantizer::see_routed(const std::string& experts_module, int64_t expert, int64_t tokens) {
  std::vector<int64_t>& counts = routed_[experts_module];
  counts.resize(std::max(std::ssize(counts), expert + 1));
  counts[expert] += tokens;
}

void Quantizer::round_weights(const Site& site, const Format& format) {
  std::vector<GroupMember> group;
  for (const MatrixSpec& matrix : site.linears) {
    const TensorInfo& tensor = *source_.find(matrix.weight_name());
    GroupMember& member = group.emplace_back(0.0F, [&](const std::function<void(FloatRows)>& visit) {
      for (const Range rows : matrix.bands()) visit(source_.read_rows(matrix, rows, band_));
    });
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

  const std::vector<WeightRounding> roundings = plan_.recipe.method->choose(group, format);
  for (size_t i = 0; i < group.size(); ++i) {
    SquaredSums sums;
    int64_t first_row = 0;
    group[i].for_each_band([&](FloatRows band) {
      sums += encode(band, roundings[i], codes_);
      sink_({.weights = {{&site.linears[i], first_row, &codes_}}});
      first_row += band.rows;
    });
    errors_.push_back({site.linears[i].module, sums.weight > 0 ? std::sqrt(sums.error / sums.weight) : 0});
  }
}

void Quantizer::finish(const Inventory& parts, const ProgressSink& progress_sink) {
  double total = 0;
  for (const Site& site : parts.sites) total += plan_.scheme_of(site) != nullptr ? weight_count(site) : 0;
  Progress progress(progress_sink, "quantizing", total);
  LayerResult scales;
  for (const Site& site : parts.sites) {
    const Scheme* scheme = plan_.scheme_of(site);
    if (scheme == nullptr) continue;
    round_weights(site, scheme->weights);
    progress.advance(weight_count(site));
    const std::string module = input_name(site);
    const float scale = static_scale(inputs_[module], scheme->inputs, module);
    for (const MatrixSpec& matrix : site.linears) scales.input_scales.push_back({&matrix, scale});
  }
  if (const CacheScheme* scheme = plan_.recipe.cache) {
    for (const CacheSpec& cache : parts.caches) {
      if (!cache.has_scales) continue;
      const CachePeaks& peaks = caches_[cache.keys];
      scales.cache_scales.push_back({&cache, static_scale(peaks.keys, scheme->format, cache.keys),
                                     static_scale(peaks.values, scheme->format, cache.values)});
    }
  }
  sink_(scales);
  for (const ExpertGroup& group : parts.expert_groups) {
    auto counted = routed_.extract(group.module);
    if (counted.empty()) continue;
    expert_tokens_.emplace_back(group.module, std::move(counted.mapped())).tokens.resize(group.count);
  }
  progress.finish();
  inputs_.clear();
  caches_.clear();
}

}  // namespace tare
