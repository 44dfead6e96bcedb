#include "pipeline/search/mixed_precision.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/ranks.h"
#include "base/strings.h"
#include "formats/presets.h"
#include "methods/budget.h"
#include "pipeline/options/text_options.h"
#include "pipeline/resume/own_files.h"
#include "pipeline/resume/run_identity.h"
#include "pipeline/search/size_search.h"
#include "plan/recipe.h"

namespace tare {
namespace {

// A cost is in half bits per weight, so that NVFP4's 4.5 bits are a whole number.
constexpr int64_t kFloatCost = 32;

// Nominal bits are counted as ModelOpt counts them, which leaves out every scale but NVFP4's.
int64_t cost_of(const Plan& format) {
  const Format& weights = format.schemes[0].weights;
  return (2 * weights.element.bits) + (weights.scale == DType::kF8E4M3 ? 1 : 0);
}

bool is_counted(const Site& site) { return site.role != Role::kEmbedding; }

// `weights` is the format that was measured. The rule states its group size, so that planning cannot choose another.
std::string rule_for(const Setting& setting, const Format& weights, const std::vector<std::string>& patterns) {
  const Scheme scheme = setting.scheme.value_or(Scheme());
  std::string rule = fmt::format("  - quant_algo: {}\n", preset_name(scheme));
  if (is_coarse_integer(weights) || weights.block != find_preset(scheme.name)->weights.block) {
    rule += fmt::format("    group_size: {}\n", weights.block);
  }
  if (weights.block_rows > 1) rule += fmt::format("    scale_fmt: {}\n", weights.power_of_two ? "ue8m0" : "float");
  if (setting.transforms) rule += "    transforms: true\n";
  if (setting.method != nullptr) rule += fmt::format("    method: {}\n", setting.method->name);
  rule += "    match:\n";
  for (const std::string& pattern : patterns) rule += fmt::format("      - {}\n", dump_json(pattern));
  return rule;
}

// The budget is in nominal bits per weight.
class BitsSearch final : public MixSearch {
 public:
  BitsSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources);

 private:
  int64_t budget() const;
  Mix choose(const Losses& losses) const override;

  int64_t weights_ = 0;       // This counts the weights of every linear,
  int64_t kept_weights_ = 0;  // and this of those that are in no unit and so stay floats.
};

}  // namespace

double stored_bits(const PlannedOutput& planned) {
  std::unordered_set<std::string_view> counted;
  int64_t weights = 0;
  for (const Site& site : planned.source->inventory.sites) {
    if (!is_counted(site)) continue;
    weights += site.weight_count();
    for (const MatrixSpec& linear : site.linears) counted.insert(linear.module);
  }
  int64_t bytes = planned.total_bytes();
  for (const Decision& decision : planned.plan.decisions) {
    if (decision.matrix && counted.contains(decision.matrix->module)) continue;
    const bool is_table = decision.matrix && decision.scheme != nullptr;
    bytes -=
        (is_table ? written_parts(planned.layout, planned.plan, *decision.matrix)[0].tensor : decision.tensor).bytes();
  }
  for (const Shard& shard : planned.shards) bytes -= std::ssize(shard.header);
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

ConfigFile Mix::recipe_file(const PlannedOutput& planned) const {
  std::string text = rules;
  // A named layout gets fewer safeguards, so one that tare chose is left to be chosen again.
  if (request.layout != nullptr) {
    text += fmt::format("layout: {}\n", planned.layout.name());
  } else if (!request.targets.empty()) {
    text += fmt::format("target: {}\n", comma_list(names_of_engines(request.targets)));
  }
  return {kMixRecipeFile, sealed(kMixRecipeFile, text)};
}

BitsSearch::BitsSearch(const QuantizeRequest& request, PlannedOutput planned, const Resources& resources)
    : MixSearch(request, std::move(planned), resources) {
  const Checkpoint& source = *planned_.source;
  source.require_head("MIXED_PRECISION cannot measure its formats", "choose one scheme, or give a recipe");
  Recipe uniform = request.recipe;
  for (const Setting& setting : request.recipe.choices) {
    uniform.usual = {
        .scheme = setting.scheme, .method = find_method("max"), .states_group_size = setting.states_group_size};
    formats_.push_back(make_plan(uniform, planned_.layout, source.subject()));
  }
  units_ = units_of(formats_[0], source.inventory);
  for (const Site& site : source.inventory.sites) {
    if (!is_counted(site)) continue;
    weights_ += site.weight_count();
    if (formats_[0].treatment_of(site) == nullptr) kept_weights_ += site.weight_count();
  }
  const int64_t least = (weights_ - kept_weights_) * cost_of(*std::ranges::min_element(formats_, {}, cost_of));
  if (request.recipe.bits < 16 && budget() >= least) return;
  const double lowest = static_cast<double>(least + (kept_weights_ * kFloatCost)) / 2 / static_cast<double>(weights_);
  throw Error({.place = "--bits",
               .cause = fmt::format("{} is out of reach with these formats{}", request.recipe.bits,
                                    kept_weights_ > 0 ? ", since the linears that stay floats count at 16" : ""),
               .remedy = fmt::format("give at least {:.2f} and less than 16", std::ceil(lowest * 100) / 100)});
}

// Gives the half bits that are left for the units, after the linears that stay floats.
int64_t BitsSearch::budget() const {
  constexpr double kSlack = 1 + 1e-12;  // A budget such as 5.8 has no exact binary value.
  return static_cast<int64_t>(2 * request_.recipe.bits * static_cast<double>(weights_) * kSlack) -
         (kept_weights_ * kFloatCost);
}

Mix BitsSearch::choose(const Losses& losses) const {
  std::vector<std::vector<Offer>> offers(units_.size());
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    for (size_t format = 0; format < formats_.size(); ++format) {
      offers[unit].push_back({units_[unit].weights * cost_of(formats_[format]), losses[unit][format]});
    }
    offers[unit].push_back({units_[unit].weights * kFloatCost, 0});
  }
  const std::vector<size_t> chosen = spend_budget(offers, budget());

  const Recipe& asked = request_.recipe;
  const auto name_of = [&](size_t format) {
    return format < formats_.size() ? asked.choices[format].scheme.value_or(Scheme()).name : "none";
  };
  Mix mix{.request = request_, .budget = asked.bits};
  int64_t cost = kept_weights_ * kFloatCost;
  std::vector<Assigned> assigned(formats_.size() + 1);
  for (size_t format = 0; format < formats_.size(); ++format)
    assigned[format] = {&asked.choices[format], formats_[format].schemes[0].weights};
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    cost += offers[unit][chosen[unit]].cost;
    const Site& site = *units_[unit].sites[0];
    Assigned& alike = assigned[chosen[unit]];
    append(alike.patterns,
           site.role == Role::kExpert ? std::vector{units_[unit].name} : mapped(site.linears, &MatrixSpec::module));
    ++alike.units;
    JsonObject divergences;
    for (size_t format = 0; format < formats_.size(); ++format)
      divergences.emplace_back(name_of(format), losses[unit][format]);
    mix.units.emplace_back(units_[unit].name, JsonObject{{"format", name_of(chosen[unit])}, {"kl", divergences}});
  }
  mix.nominal_bits = static_cast<double>(cost) / 2 / static_cast<double>(weights_);
  state_rules(assigned, mix);
  return mix;
}

std::unique_ptr<const MixSearch> MixSearch::of(const QuantizeRequest& request, PlannedOutput planned,
                                               const Resources& resources) {
  if (request.recipe.size > 0) return std::make_unique<SizeSearch>(request, std::move(planned), resources);
  return std::make_unique<BitsSearch>(request, std::move(planned), resources);
}

void MixSearch::state_rules(const std::vector<Assigned>& assigned, Mix& mix) {
  Recipe& recipe = mix.request.recipe;
  mix.rules = "recipe_version: 1\nquant_algo: MIXED_PRECISION\nrules:\n";
  std::vector<std::string> counts;
  for (const auto& [setting, weights, patterns, units] : assigned) {
    if (units == 0) continue;
    counts.push_back(
        fmt::format("{} in {}", units, setting != nullptr ? setting->scheme.value_or(Scheme()).name : "floats"));
    if (setting != nullptr) mix.rules += rule_for(*setting, weights, patterns);
  }
  mix.counts = comma_list(counts);
  if (recipe.cache != nullptr) mix.rules += fmt::format("kv_cache_quant_algo: {}\n", recipe.cache->name);
  const bool is_first_release = recipe.is_first_release;
  recipe = parse_recipe(mix.rules, kMixRecipeFile);
  recipe.is_first_release = is_first_release;
  if (!recipe.needs_model(true)) mix.request.text.reset();
}

Mix MixSearch::measure(const Staging& staging, Resume& resume, const ProgressSink& progress) const {
  const Checkpoint& source = *planned_.source;
  std::vector<std::string> warnings;
  const Windows text = read_windows(request_.text.value_or(TextOptions()), source.model, source.folder, warnings);
  const StoreLimits limits = resources_.store_limits(meter().working_memory(), source.inventory, staging.scratch());
  require_same_trials(text, resources_.compute, resume);
  if (resume.losses().size() == units_.size()) return choose(resume.losses());
  int64_t needed = world().sum(meter().disk_bytes(limits.spilled(meter().activation_bytes())));
  for (const Path& saved : list_folder(staging.scratch())) needed -= File::open(saved).size();
  staging.require_space(needed);
  resources_.announce(warnings);
  world().wait();  // No rank may write until every rank has checked the free space.
  return choose(meter().measure(text, limits, resume, progress));
}

Mix MixSearch::guess() const {
  Losses losses(units_.size());
  for (size_t unit = 0; unit < units_.size(); ++unit) {
    for (const Plan& format : formats_)
      losses[unit].push_back(std::exp2(-cost_of(format)) / static_cast<double>(unit + 1));
  }
  Mix mix = choose(losses);
  mix.units.clear();
  mix.request.recipe.warnings.emplace_back(
      "a dry run measures no format, so the real run will assign the formats to other layers");
  return mix;
}

}  // namespace tare
