#include "pipeline/quantizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "methods/smoothing.h"
#include "methods/weight_survey.h"
#include "pipeline/kept_tensors.h"

namespace tare {
namespace {

// Engines give all of a layer's experts one input scale per product, so an expert that no token reached has one too.
std::string input_scale_name(const Site& site) {
  return site.unit() + (site.split == Split::kInputs ? ".down" : ".up");
}

}  // namespace

// The rounding of one branch, or of a model that is not run.
class Quantizer::Job {
 public:
  Job(Quantizer& quantizer, const Inventory& parts, const SmoothedBranch& weights, Follower* follower)
      : own_(quantizer), plan_(quantizer.plan_), weights_(weights), follower_(follower) {
    for (const Site& site : parts.sites) {
      if (!plan_.rounds || plan_.treatment_of(site) == nullptr) continue;
      sites_.push_back(&site);
      float& peak = input_peaks_[input_scale_name(site)];
      peak = std::max(peak, own_.observations_.input(site).top(weights.input_divisors(site), site.linears[0].module));
    }
  }

  void hand_on(const LayerResult& result) const {
    own_.sink_(result);
    if (follower_ != nullptr) follower_->take(result);
  }

  void round_plainly(const ProgressSink& sink) {
    double total = 0;
    for (const Site* site : sites_) total += static_cast<double>(site->weight_count());
    Progress progress(sink, "quantizing", total);
    for (const Site* site : sites_) {
      SiteRounder rounder = begin(*site);
      for (int64_t expert = 0; expert < std::max<int64_t>(site->linears[0].stacked, 1); ++expert) {
        rounder.round(expert, nullptr, own_.sink_);
      }
      rounder.add_errors(own_.errors_);
      progress.advance(static_cast<double>(site->weight_count()));
    }
    progress.finish();
  }

  // In the order in which the follower runs them.
  void round_in_step(const Inventory& parts) {
    for (const Site* site : sites_) {
      if (site->role == Role::kExpert) continue;
      SiteRounder rounder = begin(*site);
      round(*site, 0, rounder);
      rounder.add_errors(own_.errors_);
    }
    follower_->advance();
    std::erase_if(sites_, [](const Site* site) { return site->role != Role::kExpert; });
    for (const ExpertGroup& group : parts.expert_groups) round_experts(group);
  }

 private:
  // Hands on its scales.
  SiteRounder begin(const Site& site) {
    const Treatment& treatment = *plan_.treatment_of(site);
    SiteRounder rounder(site, treatment, weights_, own_.observations_.input(site).gram, own_.memory_);
    const std::optional<Format>& inputs = treatment.scheme->inputs;
    const LinearScales scales{.input = inputs && inputs->tensor_scale
                                           ? scale_for(input_peaks_[input_scale_name(site)], inputs->largest())
                                           : 1,
                              .weight_peak = rounder.peak(),
                              .before = weights_.pre_scale(site)};
    for (const MatrixSpec& matrix : site.linears) hand_on({.linear_scales = {{&matrix, scales}}});
    return rounder;
  }

  std::optional<Solver> solver_for(const Site& site, int64_t expert) {
    if (!plan_.takes(site, kSolver)) return std::nullopt;
    Demand demand = site.role == Role::kExpert ? follower_->demand_of(site, expert) : follower_->demand_of(site);
    const bool few = demand.tokens() < kFewestTokens;
    if (!few) {
      Solver solver(std::move(demand), plan_.treatment_of(site)->scheme->weights);
      if (solver.is_usable()) return solver;
    }
    for (const MatrixSpec& linear : site.linears) {
      (few ? own_.fallbacks_.few_tokens : own_.fallbacks_.singular)
          .push_back(linear.stacked > 0 ? fmt::format("{}.{}", linear.module, expert) : linear.module);
    }
    return std::nullopt;
  }

  void round(const Site& site, int64_t expert, SiteRounder& rounder) {
    std::optional<Solver> solver = solver_for(site, expert);
    rounder.round(expert, solver ? &*solver : nullptr, [this](const LayerResult& result) { hand_on(result); });
  }

  // An expert has two sites, which in a stack are also every other's.
  void round_experts(const ExpertGroup& group) {
    std::vector<SiteRounder> rounders;
    for (int64_t expert = 0; expert < group.count; ++expert) {
      for (size_t part = 0; part < 2 && !sites_.empty(); ++part) {
        const Site& site = *sites_.at((group.stacked ? 0 : 2 * expert) + part);
        if (rounders.size() == part) rounders.push_back(begin(site));
        round(site, expert, rounders[part]);
      }
      follower_->advance(expert);
      if (group.stacked && expert + 1 < group.count) continue;
      for (const SiteRounder& rounder : rounders) rounder.add_errors(own_.errors_);
      rounders.clear();
    }
  }

  Quantizer& own_;
  const Plan& plan_;
  const SmoothedBranch& weights_;
  Follower* follower_;
  std::vector<const Site*> sites_;
  std::unordered_map<std::string, float> input_peaks_;
};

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
    if (plan_.cache == nullptr || !cache.has_scales) continue;
    const float keys = observations_.keys(cache).top({}, cache.keys);
    const float values = observations_.values(cache).top(weights.value_divisors(cache), cache.values);
    result.cache_scales.push_back({&cache, scale_for(keys, plan_.cache->top), scale_for(values, plan_.cache->top)});
  }
  return result;
}

void Quantizer::finish(const Inventory& parts, Follower* follower, const ProgressSink& progress) {
  center_inputs(parts);
  order_channels(parts);
  const SmoothedBranch weights(plan_, parts, rearranged_, observations_);
  keep_transformed(parts, weights);
  if (follower != nullptr) follower->follow(weights);
  const LayerResult caches = cache_scales(parts, weights);
  Job job(*this, parts, weights, follower);
  job.hand_on(caches);
  if (follower != nullptr) {
    job.round_in_step(parts);
  } else {
    job.round_plainly(progress);
  }
  for (const ExpertGroup& group : parts.expert_groups) {
    if (std::vector<int64_t> tokens = observations_.routed(group); !tokens.empty()) {
      expert_tokens_.emplace_back(group.module, std::move(tokens));
    }
  }
  observations_.clear();
}

}  // namespace tare
