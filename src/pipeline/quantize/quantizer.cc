#include "pipeline/quantize/quantizer.h"

#include <algorithm>
#include <utility>

#include "base/ranks.h"
#include "methods/smoothing.h"
#include "methods/weight_survey.h"
#include "pipeline/quantize/kept_tensors.h"
#include "pipeline/quantize/quantizer_job.h"

namespace tare {

Quantizer::Quantizer(const Plan& plan, const Subject& subject, ResultSink sink)
    : plan_(plan),
      rearranged_(subject.source),
      sink_(std::move(sink)),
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
  for (const Site& site : parts.sites) {
    if (plan_.takes(site, kRotation)) rearranged_.rotate(site);
  }
}

void Quantizer::center_inputs(const Inventory& parts) {
  for (const Site& site : parts.sites) {
    if (!plan_.takes(site, kCentering)) continue;
    Seen& seen = observations_.input(site);
    if (seen.top({}, site.linears[0].module) == 0) continue;
    const Absorber& maker = *site.absorber;
    const int64_t width = site.linears[0].cols;
    std::vector<float> means(width / maker.repeats);
    for (int64_t i = 0; i < width; ++i) {
      means[maker.source_of(i)] +=
          static_cast<float>(seen.channels.values[i] / static_cast<double>(seen.channels.rows * maker.repeats));
    }
    rearranged_.shift(site, means);
    std::vector<float> taken(width);
    for (int64_t i = 0; i < width; ++i) taken[i] = means[maker.source_of(i)];
    seen.channels.subtract(taken);
    if (!maker.cache.empty()) observations_.values({.values = maker.cache}).channels.subtract(means);
  }
}

void Quantizer::order_channels(const Inventory& parts) {
  for (size_t i = 1; i < parts.sites.size(); ++i) {
    const Site& site = parts.sites[i];
    if (!plan_.takes(site, kChannelOrder)) continue;
    Seen& seen = observations_.input(site);
    if (seen.top({}, site.linears[0].module) == 0) continue;
    const std::vector<int64_t> order =
        choose_order(seen.channels, WeightSurvey({site.linears.data()}, rearranged_).columns);
    rearranged_.reorder(parts.sites[i - 1], site, order);
    seen.channels.reorder(order);
  }
}

void Quantizer::keep_transformed(const Inventory& parts, const SmoothedBranch& weights) {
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

LayerResult Quantizer::cache_scales(const Inventory& parts, const SmoothedBranch& weights) {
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

void Quantizer::transform(const Inventory& parts, QuantizedStream* follower, const std::function<void(Job&)>& round) {
  center_inputs(parts);
  order_channels(parts);
  const SmoothedBranch weights(plan_, parts, rearranged_, observations_);
  const LayerResult caches = cache_scales(parts, weights);
  if (world().leads()) {
    keep_transformed(parts, weights);
    sink_(caches);
  }
  if (follower != nullptr) {
    follower->follow(weights);
    follower->take(caches);
  }
  Job job(*this, parts, weights, follower);
  round(job);
}

void Quantizer::finish(const Inventory& parts, QuantizedStream* follower) {
  observations_.merge_ranks();
  transform(parts, follower, [&](Job& job) { follower != nullptr ? job.round_in_step(parts) : job.round_plainly(); });
  for (const ExpertGroup& group : parts.expert_groups) {
    if (std::vector<int64_t> tokens = observations_.routed(group); !tokens.empty() && world().leads()) {
      record_.expert_tokens.emplace_back(group.module, std::move(tokens));
    }
  }
  observations_.clear();
}

void Quantizer::round_without_data(const Inventory& model, Resume& resume, const ProgressSink& progress) {
  start(model);
  transform(model, nullptr, [&](Job& job) { job.round_by_layers(resume, progress); });
}

}  // namespace tare
