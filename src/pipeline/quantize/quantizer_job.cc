#include "pipeline/quantize/quantizer_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "base/lists.h"
#include "base/name_pattern.h"
#include "base/ranks.h"
#include "pipeline/quantize/importance.h"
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

LinearScales Quantizer::Job::scales_of(const Site& site) const {
  const std::optional<Format>& inputs = plan_.treatment_of(site)->scheme->inputs;
  return {.input = inputs && inputs->tensor_scale
                       ? scale_for(input_peaks_.at(input_scale_name(site)), inputs->largest())
                       : 1,
          .pre_quant_scale = weights_.pre_quant_scale(site)};
}

Quantizer::Job::Outlet Quantizer::Job::shared_outlet() const {
  return {world().leads(), world().leads() ? &quantizer_.record_ : nullptr};
}

ResultSink Quantizer::Job::sink_of(const Task& task) const {
  return [this, &site = task.site, outlet = task.outlet](const LayerResult& result) {
    if (outlet.writes) quantizer_.sink_(result);
    if (stream_ != nullptr) stream_->take(result);
    if (outlet.message != nullptr) pack_result(site, result, *outlet.message);
  };
}

Quantizer::Job::Task Quantizer::Job::begin(const Site& site, const Outlet& outlet, RoundingMemory& memory) {
  // The constructor has made each site's statistics, so this changes nothing that other threads read.
  const BlockGram& gram = quantizer_.observations_.input(site).gram;
  Task task{site, outlet, SiteRounder(site, plan_, weights_, gram, memory)};
  if (task.rounder.formats()[0].rule == ScaleRule::kGgml && !plan_.takes(site, kSolver))
    task.rounder.weigh_inputs(guess_importance(site, quantizer_.model_, weights_));
  const ResultSink sink = sink_of(task);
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
      Solver solver(std::move(*hessian), task.rounder.formats(), plan_.takes(task.site, kSecondSweep));
      if (solver.is_usable()) return task.rounder.round(expert, &solver, sink_of(task));
    }
    RoundingRecord* record = task.outlet.record;
    for (const MatrixSpec& linear : task.site.linears) {
      const std::string name = linear.stacked > 0 ? fmt::format("{}.{}", linear.module, expert) : linear.module;
      if (record != nullptr) (few ? record->fallbacks.few_tokens : record->fallbacks.singular).push_back(name);
    }
  }
  task.rounder.round(expert, nullptr, sink_of(task));
}

void Quantizer::Job::end(const Task& task) {
  if (task.outlet.record != nullptr) task.rounder.add_errors(task.outlet.record->errors);
}

void Quantizer::Job::round_to_nearest(std::span<const Site* const> sites, Progress* progress) {
  const std::vector<int64_t> costs = mapped(sites, &Site::weight_count);
  const std::vector<bool> own = world().deal(costs);
  for (size_t index = 0; index < sites.size(); ++index) {
    if (own[index]) {
      Task task = begin(*sites[index], {true, &quantizer_.record_}, quantizer_.memory_);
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

void Quantizer::Job::round_alone(std::optional<HessianAccumulator> hessian) {
  if (hessian) hessian->sum_over_ranks(Ranks::kEveryRank);
  Task task = begin(*sites_.at(0), shared_outlet(), quantizer_.memory_);
  round(task, 0, std::move(hessian));
  end(task);
}

void Quantizer::Job::round_in_order(const Inventory& parts) {
  for (const Site* site : sites_) {
    if (site->role == Role::kExpert) continue;
    Task task = begin(*site, shared_outlet(), quantizer_.memory_);
    round(task, 0, hessian_of(*site, 0, Ranks::kEveryRank));
    end(task);
  }
  stream_->advance();
  std::erase_if(sites_, [](const Site* site) { return site->role != Role::kExpert; });
  for (const ExpertGroup& group : parts.expert_groups) round_group(group);
}

void Quantizer::Job::round_group(const ExpertGroup& group) {
  if (sites_.empty()) return stream_->advance({0, group.count});
  std::vector<Task> stack;
  for (size_t part = 0; part < 2 && group.stacked; ++part)
    stack.push_back(begin(*sites_.at(part), shared_outlet(), quantizer_.memory_));
  // Ranks sum each Hessian together, so they cannot take experts side by side.
  const bool is_alone = world().count() == 1;
  for (const Range experts : is_alone ? stream_->waves() : cut(group.count, group.stacked ? 1 : world().count())) {
    if (experts.count == 1) write_last_wave();
    if (is_alone && experts.count > 1) {
      round_wave(experts, stack);
    } else if (group.stacked) {
      for (Task& task : stack) round(task, experts.first, hessian_of(task.site, experts.first, Ranks::kEveryRank));
    } else {
      for (size_t part = 0; part < 2; ++part) round_experts(experts, part);
    }
    stream_->advance(experts);
  }
  write_last_wave();
  for (const Task& task : stack) end(task);
}

void Quantizer::Job::write_last_wave() {
  for (auto& [site, results] : std::exchange(last_wave_, {}))
    unpack_results(*site, plan_, std::move(results), quantizer_.sink_);
}

void Quantizer::Job::round_wave(Range experts, std::vector<Task>& stack) {
  struct Rounded {
    RoundingRecord record;
    std::array<Message, 2> results;
    std::vector<Task> tasks;
  };
  std::vector<Rounded> wave(experts.count);
  const auto round_expert = [&](int64_t expert) {
    Rounded& own = wave[expert - experts.first];
    RoundingMemory memory;
    for (size_t part = 0; part < 2; ++part) {
      const Outlet outlet{false, &own.record, &own.results.at(part)};
      Task& task =
          own.tasks.emplace_back(stack.empty() ? begin(*sites_.at((2 * expert) + part), outlet, memory)
                                               : Task{stack[part].site, outlet, stack[part].rounder.fork(memory)});
      round(task, expert, hessian_of(task.site, expert, Ranks::kEveryRank));
      if (stack.empty()) end(task);
    }
  };
  stream_->for_each_expert(experts, round_expert, [&] { write_last_wave(); });
  RoundingRecord& record = quantizer_.record_;
  for (Rounded& own : wave) {
    for (size_t part = 0; part < 2; ++part) {
      last_wave_.emplace_back(&own.tasks[part].site, std::move(own.results.at(part)));
      if (!stack.empty()) stack[part].rounder.join(own.tasks[part].rounder);
    }
    append(record.errors, own.record.errors);
    append(record.fallbacks.few_tokens, own.record.fallbacks.few_tokens);
    append(record.fallbacks.singular, own.record.fallbacks.singular);
  }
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
    Task task =
        begin(site_of(own), {true, &quantizer_.record_, world().count() > 1 ? &message : nullptr}, quantizer_.memory_);
    round(task, experts.first + own, std::move(own_hessian));
    end(task);
  }
  std::vector<std::string> messages = world().gather(message.bytes());
  for (int64_t rank = 0; rank < experts.count; ++rank) {
    if (rank == own) continue;
    unpack_results(site_of(rank), plan_, Message(std::move(messages[rank])),
                   [&](const LayerResult& result) { stream_->take(result); });
  }
}

}  // namespace tare
