#include "pipeline/quantize/quantizer_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/lists.h"
#include "base/name_pattern.h"
#include "base/ranks.h"
#include "pipeline/quantize/site_message.h"

namespace tare {
namespace {

// Engines give all of a layer's experts one input scale per product, so an expert that no token reached has one too.
std::string input_scale_name(const Site& site) {
  return site.unit() + (site.split == Split::kInputs ? ".down" : ".up");
}

// The layer is read from the name, since an inferred site has nothing else.
int64_t layer_of(const Site& site) { return NamePattern(site.unit()).layer; }

}  // namespace

Quantizer::Job::Job(Quantizer& quantizer, const Inventory& parts, const SmoothedWeights& weights,
                    QuantizedStream* stream)
    : quantizer_(quantizer), plan_(quantizer.plan_), weights_(weights), stream_(stream) {
  for (const Site& site : parts.sites) {
    if (!plan_.rounds || plan_.treatment_of(site) == nullptr) continue;
    sites_.push_back(&site);
    float& peak = input_peaks_[input_scale_name(site)];
    peak =
        std::max(peak, quantizer_.observations_.input(site).top(weights.input_divisors(site), site.linears[0].module));
  }
}

LinearScales Quantizer::Job::scales_of(const Site& site) {
  const std::optional<Format>& inputs = plan_.treatment_of(site)->scheme->inputs;
  return {
      .input = inputs && inputs->tensor_scale ? scale_for(input_peaks_[input_scale_name(site)], inputs->largest()) : 1,
      .pre_quant_scale = weights_.pre_quant_scale(site)};
}

Quantizer::Job::Task Quantizer::Job::begin(const Site& site, bool writes, Message* message) {
  const auto sink = [this, &site, writes, message](const LayerResult& result) {
    if (writes) quantizer_.sink_(result);
    if (stream_ != nullptr) stream_->take(result);
    if (message != nullptr) pack_result(site, result, *message);
  };
  Task task{site, writes, sink,
            SiteRounder(site, *plan_.treatment_of(site), weights_, quantizer_.observations_.input(site).gram,
                        quantizer_.memory_)};
  LinearScales scales = scales_of(site);
  scales.weight_peak = task.rounder.peak();
  for (const MatrixSpec& matrix : site.linears) sink({.linear_scales = {{&matrix, scales}}});
  return task;
}

std::optional<HessianAccumulator> Quantizer::Job::hessian_of(const Site& site, int64_t expert, int64_t receiver) {
  if (!plan_.takes(site, kSolver)) return std::nullopt;
  HessianAccumulator hessian =
      site.role == Role::kExpert ? stream_->hessian_of(site, expert) : stream_->hessian_of(site);
  hessian.sum_over_ranks(receiver);
  return hessian;
}

void Quantizer::Job::round(Task& task, int64_t expert, std::optional<HessianAccumulator> hessian) {
  if (hessian) {
    const bool few = hessian->tokens() < kFewestTokens;
    if (!few) {
      Solver solver(std::move(*hessian), plan_.treatment_of(task.site)->scheme->weights);
      if (solver.is_usable()) return task.rounder.round(expert, &solver, task.sink);
    }
    Fallbacks& fallbacks = quantizer_.record_.fallbacks;
    for (const MatrixSpec& linear : task.site.linears) {
      const std::string name = linear.stacked > 0 ? fmt::format("{}.{}", linear.module, expert) : linear.module;
      if (task.writes) (few ? fallbacks.few_tokens : fallbacks.singular).push_back(name);
    }
  }
  task.rounder.round(expert, nullptr, task.sink);
}

void Quantizer::Job::end(const Task& task) {
  if (task.writes) task.rounder.add_errors(quantizer_.record_.errors);
}

void Quantizer::Job::round_to_nearest(std::span<const Site* const> sites, Progress* progress) {
  const std::vector<int64_t> costs = mapped(sites, &Site::weight_count);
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
    round_to_nearest({first, last}, &progress);
    if (last != sites_.end()) resume.save(quantizer_.take_record(), resume.layers() + 1);
    first = last;
  }
  progress.finish();
}

void Quantizer::Job::round_in_order(const Inventory& parts) {
  for (const Site* site : sites_) {
    if (site->role == Role::kExpert) continue;
    Task task = begin(*site, world().leads());
    round(task, 0, hessian_of(*site, 0, Ranks::kEveryRank));
    end(task);
  }
  stream_->advance();
  std::erase_if(sites_, [](const Site* site) { return site->role != Role::kExpert; });
  for (const ExpertGroup& group : parts.expert_groups) {
    if (group.stacked && !sites_.empty()) {
      round_stack(group);
      continue;
    }
    for (const Range experts : cut(group.count, world().count())) {
      for (size_t part = 0; part < 2 && !sites_.empty(); ++part) round_experts(experts, part);
      stream_->advance(experts);
    }
  }
}

// All experts of a stack share the same two sites.
void Quantizer::Job::round_stack(const ExpertGroup& group) {
  std::vector<Task> tasks;
  for (int64_t expert = 0; expert < group.count; ++expert) {
    for (size_t part = 0; part < 2; ++part) {
      const Site& site = *sites_.at(part);
      if (tasks.size() == part) tasks.push_back(begin(site, world().leads()));
      round(tasks[part], expert, hessian_of(site, expert, Ranks::kEveryRank));
    }
    stream_->advance({expert, 1});
  }
  for (const Task& task : tasks) end(task);
}

// Each rank rounds site `part` (0 or 1) of one expert. It receives that site's Hessian from all ranks, and sends its
// codes back to them.
void Quantizer::Job::round_experts(Range experts, size_t part) {
  const auto site_of = [&](int64_t rank) -> const Site& { return *sites_.at((2 * (experts.first + rank)) + part); };
  const int64_t own = world().index();
  std::optional<HessianAccumulator> own_hessian;
  for (int64_t rank = 0; rank < experts.count; ++rank) {
    const Site& site = site_of(rank);
    for (const MatrixSpec& matrix : site.linears) stream_->take({.linear_scales = {{&matrix, scales_of(site)}}});
    std::optional<HessianAccumulator> hessian = hessian_of(site, experts.first + rank, rank);
    if (rank == own) own_hessian = std::move(hessian);
  }
  Message message;
  if (own < experts.count) {
    Task task = begin(site_of(own), true, world().count() > 1 ? &message : nullptr);
    round(task, experts.first + own, std::move(own_hessian));
    end(task);
  }
  std::vector<std::string> messages = world().gather(message.bytes());
  for (int64_t rank = 0; rank < experts.count; ++rank) {
    if (rank == own) continue;
    unpack_results(site_of(rank), plan_.treatment_of(site_of(rank))->scheme->weights,
                   Message(std::move(messages[rank])), [&](const LayerResult& result) { stream_->take(result); });
  }
}

}  // namespace tare
