#include "pipeline/search/size_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/strings.h"
#include "kernels/rounding.h"
#include "methods/budget.h"

namespace tare {
namespace {

constexpr Format kTrialFormat{.element = kInt3, .block = 32, .scale = DType::kF16, .rule = ScaleRule::kGgml};
// Experts are tried without the solver, since each sees too few of the trial's tokens. It leaves about this share of
// KL.
constexpr double kSolvedShare = 0.5;

const Scheme& scheme_of(const Setting& setting) { return setting.scheme.value(); }  // NOLINT(*-optional-access)

const std::string& first_module(const TypeGroup& group) { return group.sites[0].linears[0].module; }

// A layer's experts have one pattern.
std::vector<std::string> patterns_of(const TypeGroup& group) {
  std::vector<std::string> patterns;
  for (const Site& site : group.sites) {
    const MatrixSpec& linear = site.linears[0];
    const bool is_one_of_many = site.role == Role::kExpert && linear.stacked == 0;
    add_once(patterns,
             is_one_of_many ? fmt::format("{}.*.{}", site.experts_module, leaf_of(linear.module)) : linear.module);
  }
  return patterns;
}

int64_t bytes_as(const GgmlType& type, const TypeGroup& group, const GgufModel& model) {
  int64_t bytes = 0;
  for (const size_t entry : group.entries)
    bytes += round_up(type.bytes_of(element_count(model.entries[entry].shape)), kGgufAlignment);
  return bytes;
}

}  // namespace

SizeSearch::SizeSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources)
    : MixSearch(request, std::move(planned), resources),
      groups_(type_groups(planned_.gguf->model, *planned_.source)),
      embedding_{Role::kEmbedding, {planned_.source->model.embedding_matrix()}} {
  const Plan& plan = planned_.plan;
  std::erase_if(groups_, [&](const TypeGroup& group) { return plan.treatment_of(group.sites[0]) == nullptr; });
  // Other types may make other splits, and each file has a header.
  constexpr int64_t kPerFile = 256;
  fixed_bytes_ = planned_.total_bytes() +
                 kPerFile * (request.shard_bytes > 0 ? 2 + (2 * request.recipe.size / request.shard_bytes) : 0);
  int64_t least = 0;
  for (const TypeGroup& group : groups_) {
    fixed_bytes_ -=
        bytes_as(*find_ggml_type(plan.treatment_of(group.sites[0])->scheme->name), group, planned_.gguf->model);
    least += std::ranges::min(candidates_for(group), {}, &Candidate::bytes).bytes;
  }
  if (least += fixed_bytes_; least > request.recipe.size) {
    throw Error(
        {.place = "--size",
         .cause = fmt::format("in its smallest types the model takes {} bytes, and not {}", least, request.recipe.size),
         .remedy = fmt::format("give at least {}MB, with the unit", divide_up(least, 1'000'000))});
  }
  find_units();
}

// The meter takes its units in the order in which the model runs.
void SizeSearch::find_units() {
  Plan& trial = formats_.emplace_back();
  const Treatment treatment{trial.add_scheme({"", kTrialFormat}), request_.recipe.usual.resolve(true)};
  std::map<std::string_view, const TypeGroup*> waiting;
  for (const TypeGroup& group : groups_) {
    waiting.emplace(first_module(group), &group);
    for (const Site& site : group.sites) trial.treatments.emplace(site.linears[0].module, treatment);
  }
  trial.treatments.emplace(embedding_.linears[0].module, treatment);
  units_.push_back({embedding_.linears[0].module + " as input", {&embedding_}, embedding_.weight_count()});
  const auto add = [&](const std::string& module) {
    const auto group = waiting.find(module);
    if (group == waiting.end()) return;
    units_.push_back(
        {module, mapped(group->second->sites, [](const Site& site) { return &site; }), group->second->weight_count()});
  };
  for (const Step& step : steps_of(planned_.source->model)) {
    for (const Site& site : step.parts.sites) {
      for (const MatrixSpec& linear : site.linears) add(linear.module);
    }
  }
  add(planned_.source->model.head().module);
}

std::vector<SizeSearch::Candidate> SizeSearch::candidates_for(const TypeGroup& group) const {
  const GgufModel& model = planned_.gguf->model;
  std::vector<Candidate> candidates;
  for (const Setting& setting : request_.recipe.choices) {
    const GgmlType& type = *find_ggml_type(scheme_of(setting).name);
    if (group.block_limit % type.block == 0) candidates.push_back({&setting, bytes_as(type, group, model)});
  }
  // Floats for one linear would keep the others of its site from the solver, and Q8_0 is as good.
  if (candidates.empty()) candidates.push_back({nullptr, bytes_as(*find_ggml_type("BF16"), group, model)});
  return candidates;
}

// A table that every layer reads cannot be tried by itself, and is taken to matter as much as the embedding.
double SizeSearch::trial_kl(const TypeGroup& group, const Losses& losses) const {
  const Site& site = group.sites[0];
  const auto unit = std::ranges::find(units_, first_module(group), &Unit::name);
  if (unit == units_.end()) return losses[0][0];
  const double own = losses[unit - units_.begin()][0];
  if (site.role == Role::kHead && planned_.source->model.tied) return own + losses[0][0];
  return site.role == Role::kExpert && formats_[0].solves() ? own * kSolvedShare : own;
}

// Returns each candidate's squared error in some rows from the middle of a matrix, over the trial's.
std::vector<double> SizeSearch::error_ratios(const TypeGroup& group, const std::vector<Candidate>& candidates) const {
  const StoredWeights& weights = *planned_.source->weights;
  const MatrixSpec& matrix = group.sites[group.sites.size() / 2].linears[0];
  Buffer memory;
  FloatRows rows;
  if (weights.has_data()) {
    const std::vector<Range> bands = matrix.bands();
    rows = weights.read_rows(matrix, bands[bands.size() / 2], memory);
    rows = rows.with_rows({0, std::min(rows.rows, divide_up(32 * kKiB, rows.cols))});
  }
  QuantizedTensor codes;
  const double trial = rows.rows > 0 ? encode(rows, {kTrialFormat}, codes).error : 0;
  return mapped(candidates, [&](const Candidate& candidate) {
    if (candidate.setting == nullptr) return 0.0;
    const Format& format = scheme_of(*candidate.setting).weights;
    if (!std::isnormal(trial)) return std::exp2(2.0 * (kTrialFormat.element.bits - format.element.bits));
    return encode(rows, {.format = format, .candidates = all_candidates(format)}, codes).error / trial;
  });
}

Mix SizeSearch::choose(const Losses& losses) const {
  const std::vector<std::vector<Candidate>> candidates =
      mapped(groups_, [&](const TypeGroup& group) { return candidates_for(group); });
  std::vector<std::vector<Offer>> offers(groups_.size());
  for (size_t i = 0; i < groups_.size(); ++i) {
    const std::vector<double> ratios = error_ratios(groups_[i], candidates[i]);
    const double kl = trial_kl(groups_[i], losses);
    for (size_t j = 0; j < ratios.size(); ++j) offers[i].push_back({candidates[i][j].bytes, kl * ratios[j]});
  }
  const std::vector<size_t> chosen = spend_budget(offers, request_.recipe.size - fixed_bytes_);

  const auto name_of = [](const Candidate& own) {
    return own.setting != nullptr ? scheme_of(*own.setting).name : "none";
  };
  Mix mix{.request = request_};
  std::vector<Assigned> assigned = mapped(
      request_.recipe.choices, [](const Setting& setting) { return Assigned{&setting, scheme_of(setting).weights}; });
  assigned.emplace_back();
  double weights = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < groups_.size(); ++i) {
    const Candidate& own = candidates[i][chosen[i]];
    const std::vector<std::string> patterns = patterns_of(groups_[i]);
    Assigned& alike = *std::ranges::find(assigned, own.setting, &Assigned::setting);
    append(alike.patterns, patterns);
    ++alike.units;
    JsonObject divergences;
    for (size_t j = 0; j < offers[i].size(); ++j)
      divergences.emplace_back(name_of(candidates[i][j]), offers[i][j].loss);
    mix.units.emplace_back(patterns[0], JsonObject{{"format", name_of(own)}, {"kl", divergences}});
    weights += static_cast<double>(groups_[i].weight_count());
    bytes += own.bytes;
  }
  mix.budget = std::round(800 * static_cast<double>(request_.recipe.size - fixed_bytes_) / weights) / 100;
  mix.nominal_bits = 8 * static_cast<double>(bytes) / weights;
  state_rules(assigned, mix);
  return mix;
}

}  // namespace tare
