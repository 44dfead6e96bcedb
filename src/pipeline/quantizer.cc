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

}  // namespace

Quantizer::Quantizer(const Plan& plan, const WeightSource& source, ResultSink sink)
    : plan_(plan), source_(source), sink_(std::move(sink)) {}

void Quantizer::see_input(const Site& site, ConstMatrix rows) {
  if (plan_.scheme_of(site) != nullptr) inputs_[site.linears[0].module].add(rows);
}

void Quantizer::see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) {
  if (plan_.recipe.cache == nullptr) return;
  caches_[cache.keys].keys.add(keys);
  caches_[cache.keys].values.add(values);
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

void Quantizer::finish_branch(const Inventory& parts) {
  LayerResult scales;
  for (const Site& site : parts.sites) {
    const Scheme* scheme = plan_.scheme_of(site);
    if (scheme == nullptr) continue;
    round_weights(site, scheme->weights);
    const std::string& module = site.linears[0].module;
    const float scale = static_scale(inputs_[module], scheme->inputs, module);
    for (const MatrixSpec& matrix : site.linears) scales.input_scales.push_back({&matrix, scale});
  }
  if (const CacheScheme* scheme = plan_.recipe.cache) {
    for (const CacheSpec& cache : parts.caches) {
      const CachePeaks& peaks = caches_[cache.keys];
      scales.cache_scales.push_back({&cache, static_scale(peaks.keys, scheme->format, cache.keys),
                                     static_scale(peaks.values, scheme->format, cache.values)});
    }
  }
  sink_(scales);
  inputs_.clear();
  caches_.clear();
}

}  // namespace tare
