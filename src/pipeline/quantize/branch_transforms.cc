#include "pipeline/quantize/branch_transforms.h"

#include <unordered_map>
#include <vector>

#include "methods/smoothing.h"
#include "methods/weight_survey.h"
#include "transforms/transform.h"

namespace tare {
namespace {

using Readers = std::vector<const Site*>;

// Lists, for each absorber that is to take divisors, every site that reads its output, quantized or not.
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

// Returns nothing if no token reached the readers. `absorber` is null for a pre_quant_scale.
std::vector<float> smoothing_divisors(const Plan& plan, const Readers& readers, const Absorber* absorber,
                                      Observations& observations, const WeightSource& source) {
  Channels inputs;
  std::vector<const MatrixSpec*> matrices;
  const Treatment* treatment = nullptr;
  std::unordered_set<const ActivationStatistics*> merged;
  for (const Site* site : readers) {
    if (!plan.takes(*site, kSmoothing)) continue;
    if (treatment == nullptr) treatment = plan.treatment_of(*site);
    const ActivationStatistics& seen = observations.input(*site);
    seen.top({}, site->linears[0].module);  // It throws if an activation was not finite.
    if (merged.insert(&seen).second) inputs.merge(seen.channels);
    for (const MatrixSpec& linear : site->linears) matrices.push_back(&linear);
  }
  if (treatment == nullptr || inputs.rows == 0) return {};
  std::vector<int64_t> sources(matrices[0]->cols);
  for (int64_t i = 0; i < std::ssize(sources); ++i) sources[i] = absorber != nullptr ? absorber->source_of(i) : i;
  const WeightSurvey weights(matrices, source);
  return choose_divisors(treatment->method.smoothing,
                         {*treatment->scheme, inputs, weights.columns, weights.sample, sources});
}

}  // namespace

SmoothedWeights smooth_branch(const Plan& plan, const Inventory& parts, Observations& observations,
                              const WeightSource& source) {
  SmoothedWeights weights(source, plan.float_type);
  for (const Readers& readers : folds_of(plan, parts)) {
    std::vector<float> divisors = smoothing_divisors(plan, readers, readers[0]->absorber.get(), observations, source);
    if (!divisors.empty()) weights.fold(readers, std::move(divisors));
  }
  for (const Site& site : parts.sites) {
    if (!plan.takes(site, kSmoothing) || !plan.treatment_of(site)->pre_scaled) continue;
    if (!weights.input_divisors(site).empty()) continue;
    std::vector<float> divisors = smoothing_divisors(plan, {&site}, nullptr, observations, source);
    if (!divisors.empty()) weights.pre_scale(site, std::move(divisors));
  }
  return weights;
}

std::unordered_set<std::string> transformed_tensors(const Plan& plan, const Inventory& inventory) {
  std::unordered_set<std::string> names;
  for (const Readers& readers : folds_of(plan, inventory)) {
    names.insert({readers[0]->absorber->tensor, readers[0]->absorber->bias});
    for (const Site* site : readers) {
      for (const MatrixSpec& linear : site->linears) names.insert(linear.weight_name());
    }
  }
  for (const Site& site : inventory.sites) {
    for (const Transform& transform : all_transforms()) {
      if (!plan.takes(site, transform.step)) continue;
      for (std::string& name : transform.changed_tensors(site)) names.insert(std::move(name));
    }
  }
  return names;
}

void rearrange_branch(const Plan& plan, const Inventory& parts, Observations* observations,
                      RearrangedWeights& weights) {
  for (const Transform& transform : all_transforms()) {
    if (((transform.step & kSurveyingSteps) != 0) != (observations != nullptr)) continue;
    for (const Site& site : parts.sites) {
      if (!plan.takes(site, transform.step)) continue;
      // A site whose inputs were all zero, or were never seen, is left as it is.
      if (observations != nullptr && observations->input(site).top({}, site.linears[0].module) == 0) continue;
      Channels none;
      const bool is_cached = observations != nullptr && site.absorber && !site.absorber->cache.empty();
      transform.apply(site,
                      {observations != nullptr ? observations->input(site).channels : none,
                       is_cached ? observations->values({.values = site.absorber->cache}).channels : none},
                      weights);
    }
  }
}

}  // namespace tare
