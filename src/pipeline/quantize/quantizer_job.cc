#include "pipeline/quantize/quantizer_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/name_pattern.h"
#include "base/ranks.h"
#include "pipeline/quantize/site_message.h"

namespace tare {
namespace {

// Engines give all of a layer's experts one input scale per product, so an expert that no token reached has one too.
std::string input_scale_name(const Site& site) {
  return site.unit() + (site.split == Split::kInputs ? ".down" : ".up");
}

// By its name, since an inferred site has nothing else.
int64_t layer_of(const Site& site) { return NamePattern(site.unit()).layer; }

}  // namespace

Quantizer::Job::Job(Quantizer& quantizer, const Inventory& parts, const SmoothedBranch& weights,
                    QuantizedStream* follower)
    : own_(quantizer), plan_(quantizer.plan_), weights_(weights), follower_(follower) {
  for (const Site& site : parts.sites) {
    if (!plan_.rounds || plan_.treatment_of(site) == nullptr) continue;
    sites_.push_back(&site);
    float& peak = input_peaks_[input_scale_name(site)];
    peak = std::max(peak, own_.observations_.input(site).top(weights.input_divisors(site), site.linears[0].module));
  }
}

LinearScales Quantizer::Job::scales_of(const Site& site) {
  const std::optional<Format>& inputs = plan_.treatment_of(site)->scheme->inputs;
  return {
      .input = inputs && inputs->tensor_scale ? scale_for(input_peaks_[input_scale_name(site)], inputs->largest()) : 1,
      .before = weights_.pre_scale(site)};
}

Quantizer::Job::Task Quantizer::Job::begin(const Site& site, bool writes, Message* parcel) {
  const auto sink = [this, &site, writes, parcel](const LayerResult& result) {
    if (writes) own_.sink_(result);
    if (follower_ != nullptr) follower_->take(result);
    if (parcel != nullptr) pack_result(site, result, *parcel);
  };
  Task task{site, writes, sink,
            SiteRounder(site, *plan_.treatment_of(site), weights_, own_.observations_.input(site).gram, own_.memory_)};
  LinearScales scales = scales_of(site);
  scales.weight_peak = task.rounder.peak();
  for (const MatrixSpec& matrix : site.linears) sink({.linear_scales = {{&matrix, scales}}});
  return task;
}

std::optional<HessianAccumulator> Quantizer::Job::demand_of(const Site& site, int64_t expert, int64_t receiver) {
  if (!plan_.takes(site, kSolver)) return std::nullopt;
  HessianAccumulator demand =
      site.role == Role::kExpert ? follower_->demand_of(site, expert) : follower_->demand_of(site);
  demand.sum_over_ranks(receiver);
  return demand;
}

void Quantizer::Job::round(Task& task, int64_t expert, std::optional<HessianAccumulator> demand) {
  if (demand) {
    const bool few = demand->tokens() < kFewestTokens;
    if (!few) {
      Solver solver(std::move(*demand), plan_.treatment_of(task.site)->scheme->weights);
      if (solver.is_usable()) return task.rounder.round(expert, &solver, task.sink);
    }
    Fallbacks& fallbacks = own_.record_.fallbacks;
    for (const MatrixSpec& linear : task.site.linears) {
      const std::string name = linear.stacked > 0 ? fmt::format("{}.{}", linear.module, expert) : linear.module;
      if (task.writes) (few ? fallbacks.few_tokens : fallbacks.singular).push_back(name);
    }
  }
  task.rounder.round(expert, nullptr, task.sink);
}

void Quantizer::Job::end(const Task& task) {
  if (task.writes) task.rounder.add_errors(own_.record_.errors);
}

void Quantizer::Job::round_plainly(std::span<const Site* const> sites, Progress* progress) {
  std::vector<int64_t> costs(sites.size());
  std::ranges::transform(sites, costs.begin(), &Site::weight_count);
  const std::vector<bool> own = world().deal(costs);
  for (size_t index = 0; index < sites.size(); ++index) {
    if (own[index]) {
      Task task = begin(*sites[index], true);
      for (int64_t expert = 0; expert < std::max<int64_t>(task.site.linears[0].stacked, 1); ++expert)
        round(task, expert, std::nullopt);
      end(task);
    }
    if (progress != nullptr) progress->advance(static_cast<double>(costs[index]));
  }
}

void Quantizer::Job::round_by_layers(Resume& resume, const ProgressSink& sink) {
  const auto weights = [&] {
    double total = 0;
    for (const Site* site : sites_) total += static_cast<double>(site->weight_count());
    return total;
  };
  const double total = weights();
  std::unordered_set<std::string> done;
  for (const LayerError& error : resume.record().errors) done.insert(error.first);
  std::erase_if(sites_, [&](const Site* site) { return done.contains(site->linears[0].module); });
  Progress progress(sink, "quantizing", total, total - weights());
  for (auto first = sites_.begin(); first != sites_.end();) {
    const auto last =
        std::find_if(first, sites_.end(), [&](const Site* site) { return layer_of(*site) != layer_of(**first); });
    round_plainly({first, last}, &progress);
    if (last != sites_.end()) resume.save(own_.take_record(), resume.layers() + 1);
    first = last;
  }
  progress.finish();
}

void Quantizer::Job::round_in_step(const Inventory& parts) {
  for (const Site* site : sites_) {
    if (site->role == Role::kExpert) continue;
    Task task = begin(*site, world().leads());
    round(task, 0, demand_of(*site, 0, Ranks::kEveryRank));
    end(task);
  }
  follower_->advance();
  std::erase_if(sites_, [](const Site* site) { return site->role != Role::kExpert; });
  for (const ExpertGroup& group : parts.expert_groups) {
    if (group.stacked && !sites_.empty()) {
      round_stack(group);
      continue;
    }
    for (const Range experts : cut(group.count, world().count())) {
      for (size_t part = 0; part < 2 && !sites_.empty(); ++part) round_experts(experts, part);
      follower_->advance(experts);
    }
  }
}

// All its experts have the same two sites.
void Quantizer::Job::round_stack(const ExpertGroup& group) {
  std::vector<Task> tasks;
  for (int64_t expert = 0; expert < group.count; ++expert) {
    for (size_t part = 0; part < 2; ++part) {
      const Site& site = *sites_.at(part);
      if (tasks.size() == part) tasks.push_back(begin(site, world().leads()));
      round(tasks[part], expert, demand_of(site, expert, Ranks::kEveryRank));
    }
    follower_->advance({expert, 1});
  }
  for (const Task& task : tasks) end(task);
}

// One of the two sites of an expert for each rank, which gets its sums from all of them and gives them its codes.
void Quantizer::Job::round_experts(Range experts, size_t part) {
  const auto site_of = [&](int64_t rank) -> const Site& { return *sites_.at((2 * (experts.first + rank)) + part); };
  const int64_t own = world().index();
  std::optional<HessianAccumulator> own_demand;
  for (int64_t rank = 0; rank < experts.count; ++rank) {
    const Site& site = site_of(rank);
    for (const MatrixSpec& matrix : site.linears) follower_->take({.linear_scales = {{&matrix, scales_of(site)}}});
    std::optional<HessianAccumulator> demand = demand_of(site, experts.first + rank, rank);
    if (rank == own) own_demand = std::move(demand);
  }
  Message parcel;
  if (own < experts.count) {
    Task task = begin(site_of(own), true, world().count() > 1 ? &parcel : nullptr);
    round(task, experts.first + own, std::move(own_demand));
    end(task);
  }
  std::vector<std::string> parcels = world().gather(parcel.bytes());
  for (int64_t rank = 0; rank < experts.count; ++rank) {
    if (rank == own) continue;
    unpack_results(site_of(rank), plan_.treatment_of(site_of(rank))->scheme->weights, Message(std::move(parcels[rank])),
                   [&](const LayerResult& result) { follower_->take(result); });
  }
}

}  // namespace tare
