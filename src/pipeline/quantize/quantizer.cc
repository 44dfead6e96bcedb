#include "pipeline/quantize/quantizer.h"

#include "base/ranks.h"
#include "model/weights.h"
#include "pipeline/quantize/branch_transforms.h"
#include "pipeline/quantize/kept_tensors.h"
#include "pipeline/quantize/quantizer_job.h"

namespace tare {

Quantizer::Quantizer(const Plan& plan, const Subject& subject, ResultSink sink, BasisSink basis_sink)
    : plan_(plan),
      model_(subject.model),
      rearranged_(subject.source),
      sink_(std::move(sink)),
      basis_sink_(std::move(basis_sink)),
      observations_(plan),
      own_tensors_(transformed_tensors(plan, subject.inventory)) {
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr && own_tensors_.contains(decision.tensor.name)) {
      own_floats_.emplace(decision.tensor.name, &decision);
    }
  }
}

void Quantizer::start(const Inventory& parts) {
  rearranged_.restore();
  rearrange_branch(plan_, parts, nullptr, rearranged_);
}

void Quantizer::keep_transformed(const Inventory& parts, const SmoothedWeights& weights) {
  for (const Parameter& parameter : parts.parameters) {
    const auto own = own_floats_.find(parameter.name);
    if (own == own_floats_.end()) continue;
    const Decision& decision = *own->second;
    if (decision.matrix) {
      for (const Range rows : decision.matrix->bands()) {
        keep_values(decision, rows.first * decision.matrix->cols,
                    weights.read_scaled_rows(*decision.matrix, rows, memory_.band), sink_);
      }
    } else {
      const std::vector<float> values = read_vector(weights, parameter.name);
      keep_values(decision, 0, as_rows(values.data(), 1, std::ssize(values)), sink_);
    }
  }
}

Bases Quantizer::bases_of(const Inventory& parts, const SmoothedWeights& weights) const {
  Bases bases;
  for (const Site& site : parts.sites) {
    for (const MatrixSpec& linear : site.linears) {
      LinearBasis basis = weights.smoothed(linear, rearranged_.basis_of(linear));
      if (linear.stacked == 0 && !basis.is_unchanged()) bases.emplace(linear.module, std::move(basis));
    }
  }
  return bases;
}

LayerResult Quantizer::cache_scales(const Inventory& parts, const SmoothedWeights& weights) {
  LayerResult result;
  for (const CacheSpec& cache : parts.caches) {
    if (plan_.caches.empty() || !cache.has_scales) continue;
    const float keys = observations_.keys(cache).top({}, cache.keys);
    const float values = observations_.values(cache).top(weights.value_divisors(cache), cache.values);
    const float top = plan_.cache->top / plan_.cache_headroom;
    result.cache_scales.push_back({&cache, scale_for(keys, top), scale_for(values, top)});
  }
  return result;
}

void Quantizer::transform(const Inventory& parts, QuantizedStream* stream, const std::function<void(Job&)>& round) {
  rearrange_branch(plan_, parts, &observations_, rearranged_);
  const SmoothedWeights weights = smooth_branch(plan_, parts, observations_, rearranged_);
  const LayerResult caches = cache_scales(parts, weights);
  if (world().leads()) {
    keep_transformed(parts, weights);
    sink_(caches);
    if (basis_sink_) basis_sink_(bases_of(parts, weights));
  }
  if (stream != nullptr) {
    stream->follow(weights);
    stream->take(caches);
  }
  Job job(*this, parts, weights, stream);
  round(job);
}

void Quantizer::finish(const Inventory& parts, QuantizedStream* stream) {
  observations_.merge_ranks();
  transform(parts, stream, [&](Job& job) { stream != nullptr ? job.round_in_order(parts) : job.round_to_nearest(); });
  for (const ExpertGroup& group : parts.expert_groups) {
    if (std::vector<int64_t> tokens = observations_.routed(group); !tokens.empty() && world().leads()) {
      record_.expert_tokens.emplace_back(group.module, std::move(tokens));
    }
  }
  observations_.clear();
}

void Quantizer::finish_alone(const Site& site, HessianAccumulator hessian) {
  transform({.sites = {site}}, nullptr, [&](Job& job) { job.round_alone(std::move(hessian)); });
}

void Quantizer::round_without_data(Inventory model, Resume& resume, const ProgressSink& progress) {
  model.sites.insert(model.sites.begin(), plan_.tables.begin(), plan_.tables.end());
  start(model);
  transform(model, nullptr, [&](Job& job) { job.round_by_layers(resume, progress); });
}

}  // namespace tare
