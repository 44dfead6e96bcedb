#include "plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "formats/ggml.h"

namespace tare {
namespace {

[[noreturn]] void refuse_layout(const Storage& storage, const std::string& what) {
  throw Error({.place = kLayoutOption,
               .cause = fmt::format("the {} layout cannot hold {}", storage.name(), what),
               .remedy = kOtherLayout});
}

// FP8's tiles may be partial; groups and blocks may not.
bool divides(const Format& format, int64_t cols) {
  return format.block <= 0 || format.block_rows > 1 || cols % format.block == 0;
}

// One size serves the whole model, since several layouts hold only one scheme. Where none divides every width the
// usual one stays, for require_whole_blocks to refuse.
int widest_group(const std::vector<const Setting*>& settings, const Inventory& inventory) {
  int64_t common = 0;
  for (size_t i = 0; i < settings.size(); ++i) {
    if (settings[i] == nullptr || !settings[i]->leaves_group_size()) continue;
    for (const MatrixSpec& linear : inventory.sites[i].linears) common = std::gcd(common, linear.cols);
  }
  return group_size_for(common).value_or(kUsualGroupSize);
}

void require_whole_blocks(const Plan& plan, const Subject& subject) {
  std::vector<const MatrixSpec*> ragged;
  std::vector<int64_t> sizes{128, 64, 32, 16};
  for (const Site& site : subject.inventory.sites) {
    const Treatment* treatment = plan.treatment_of(site);
    if (treatment == nullptr) continue;
    for (const MatrixSpec& linear : site.linears) {
      std::erase_if(sizes, [&](int64_t size) { return linear.cols % size != 0; });
      if (!divides(treatment->scheme->weights, linear.cols)) ragged.push_back(&linear);
    }
  }
  if (ragged.empty()) return;
  const MatrixSpec& first = *ragged[0];
  const Scheme& scheme = *plan.treatment_of(first)->scheme;
  std::vector<std::string> leaves;
  for (const MatrixSpec* linear : ragged) add_once(leaves, leaf_of(linear->module));
  sizes.push_back(kWholeRow);
  const bool regroup = scheme.weights.element.integer;
  throw Error(
      {.file = subject.source.find(first.weight_name())->file,
       .place = first.weight_name(),
       .cause = fmt::format("its {} inputs do not divide into {}'s blocks of {}{}", first.cols, scheme.name,
                            scheme.weights.block,
                            ragged.size() > 1 ? fmt::format(", like those of {} more linears", ragged.size() - 1) : ""),
       .remedy =
           fmt::format("pass --exclude {}, or {}", fmt::join(leaves, " --exclude "),
                       regroup ? fmt::format("--group-size {}", fmt::join(sizes, " or ")) : "choose --algo FP8")});
}

void require_storable(const Plan& plan, const Storage& storage, const Subject& subject, const Site& site) {
  for (const MatrixSpec& linear : site.linears) {
    const Treatment* treatment = plan.treatment_of(linear);
    if (treatment == nullptr) continue;
    std::string cause = storage.objection(site, linear, *treatment->scheme);
    if (treatment->scheme->weights.code_bytes(2 * linear.cols) % 2 != 0) cause = "its number of inputs is odd";
    if (treatment->pre_scaled && storage.pre_scale(site, *treatment->scheme) == Storage::PreScale::kNever) {
      cause = "its inputs are scaled at run time";
    }
    if (cause.empty()) continue;
    throw Error({.file = subject.source.find(linear.weight_name())->file,
                 .place = linear.weight_name(),
                 .cause = fmt::format("the {} layout cannot hold it, since {}", storage.name(), cause),
                 .remedy = kOtherLayout});
  }
}

void decide_caches(Plan& plan, const Inventory& inventory) {
  if (plan.cache == nullptr) return;
  for (const CacheSpec& cache : inventory.caches) {
    if (!cache.has_scales && plan.cache->format != kFp8) {
      throw Error({.place = "--kv-cache",
                   .cause = "engines keep a latent or shared cache only as floats or FP8",
                   .remedy = "choose FP8"});
    }
    if (!divides(plan.cache->format, cache.head_size)) {
      throw Error({.place = "--kv-cache",
                   .cause = fmt::format("heads of {} do not divide into blocks of {}", cache.head_size,
                                        plan.cache->format.block),
                   .remedy = "choose FP8"});
    }
    if (cache.has_scales) plan.caches.push_back(cache);
  }
}

void decide_tensors(Plan& plan, const Storage& storage, const Subject& subject,
                    const std::vector<MatrixSpec>& extra_linears) {
  std::unordered_map<std::string, const MatrixSpec*> linears;
  for (const Site& site : subject.inventory.sites) {
    for (const MatrixSpec& linear : site.linears) linears.emplace(linear.weight_name(), &linear);
  }
  for (const MatrixSpec& linear : extra_linears) linears.emplace(linear.weight_name(), &linear);
  const auto decide = [&](const std::string& name, bool declared) {
    Decision& decision = plan.decisions.emplace_back(*subject.source.find(name));
    decision.declared = declared;
    if (is_plain_float(decision.tensor.dtype)) decision.tensor.dtype = storage.kept_type(decision.tensor.dtype);
    const auto linear = linears.find(name);
    if (linear == linears.end()) return;
    decision.matrix = *linear->second;
    const Treatment* treatment = plan.treatment_of(*linear->second);
    if (treatment != nullptr && plan.rounds) decision.scheme = treatment->scheme;
  };
  for (const Parameter& parameter : subject.inventory.parameters) decide(parameter.name, true);
  const Leftovers leftovers = subject.inventory.leftovers(subject.source);
  plan.dropped = leftovers.buffers;
  std::ranges::sort(plan.dropped);
  for (const std::string& name : leftovers.carried) decide(name, false);
  for (const std::string& name : leftovers.unknown) decide(name, false);
  if (!leftovers.unknown.empty()) {
    plan.warnings.push_back(fmt::format(
        "these tensors are copied unchanged, but the model that config.json describes does not use them: {}",
        some_of(leftovers.unknown)));
  }
}

}  // namespace

const Treatment* Plan::treatment_of(const MatrixSpec& linear) const {
  const auto treatment = treatments.find(linear.module);
  return treatment != treatments.end() ? &treatment->second : nullptr;
}

MethodSteps Plan::steps() const {
  MethodSteps steps = 0;
  for (const auto& [module, treatment] : treatments) steps |= treatment.method.steps;
  return steps;
}

bool Plan::takes(const Site& site, MethodSteps step) const {
  const Treatment* treatment = treatment_of(site);
  return treatment != nullptr && treatment->method.has(step);
}

const Scheme* Plan::add_scheme(const Scheme& scheme) {
  const auto known = std::ranges::find(schemes, scheme);
  return known != schemes.end() ? &*known : &schemes.emplace_back(scheme);
}

std::optional<Scheme> try_fit(const Scheme& scheme, const Storage& storage, DType float_type) {
  if (is_ggml(scheme) && !storage.is_gguf()) return std::nullopt;
  return storage.fit(scheme, float_type);
}

Scheme fit_scheme(const Scheme& scheme, const Storage& storage, DType float_type) {
  const std::optional<Scheme> fitted = try_fit(scheme, storage, float_type);
  if (!fitted) refuse_layout(storage, describe(scheme));
  return *fitted;
}

Scheme fit_setting(const Setting& setting, const Storage& storage, DType float_type, int group_size) {
  Scheme wanted = setting.scheme.value_or(Scheme());
  if (is_ggml(wanted)) return fit_scheme(wanted, storage, float_type);
  if (setting.leaves_group_size() && (wanted.weights.block != kWholeRow || !storage.has_w4a16_in_rows())) {
    wanted.weights.block = group_size;
  }
  wanted.weights.zero_point =
      setting.zero_point.value_or(wanted.weights.zero_point || storage.prefers_zero_points(wanted));
  Scheme fitted = fit_scheme(wanted, storage, float_type);
  fitted.weights.power_of_two = fitted.weights.block_rows > 1 && setting.power_of_two.value_or(false);
  return fitted;
}

void require_holds(const Storage& storage, const CacheScheme* cache, bool several_schemes) {
  if (several_schemes && !storage.holds_several_schemes()) refuse_layout(storage, "more than one scheme");
  if (cache != nullptr && !storage.holds(*cache)) {
    refuse_layout(storage, fmt::format("the scales of an {} KV cache", cache->name));
  }
}

Plan make_plan(const Recipe& recipe, const Storage& storage, const Subject& subject) {
  Plan plan;
  plan.float_type = storage.kept_type(subject.float_type);
  plan.cache = recipe.cache;
  // Room above the calibration's largest value costs a float grid nothing, and clipping costs much. An NVFP4 cache's
  // scale has such room already, and `max` gives ModelOpt's scales.
  const bool is_fp8_cache = recipe.cache != nullptr && recipe.cache->format == kFp8;
  if (is_fp8_cache && recipe.usual.method != find_method("max")) plan.cache_headroom = 2;
  plan.rounds = recipe.rounds;
  plan.warnings = recipe.warnings;
  const bool has_data = recipe.has_data && !subject.model.layers.empty();
  if (!has_data && recipe.has_data && recipe.needs_model(true)) {
    plan.warnings.emplace_back("rounded without calibration, since tare cannot run this model's family");
  }
  const std::vector<const Setting*> settings = select_sites(recipe, storage.widest_extent(), subject, plan.warnings);
  const int group_size = widest_group(settings, subject.inventory);
  std::unordered_map<const Setting*, const Scheme*> resolved;
  for (size_t i = 0; i < settings.size(); ++i) {
    if (settings[i] == nullptr) continue;
    const Site& site = subject.inventory.sites[i];
    const Scheme*& scheme = resolved[settings[i]];
    if (scheme == nullptr) scheme = plan.add_scheme(fit_setting(*settings[i], storage, plan.float_type, group_size));
    const Method method = settings[i]->resolve(has_data);
    const Storage::PreScale when =
        recipe.is_first_release ? storage.first_pre_scale(site, *scheme) : storage.pre_scale(site, *scheme);
    // Only a method that is for smoothing may add a tensor.
    const bool adds = method.is_for_smoothing && method.has(kSmoothing) && site.role != Role::kHead;
    const bool pre_scaled = when == Storage::PreScale::kAlways || (when == Storage::PreScale::kIfSmoothed && adds);
    for (const MatrixSpec& linear : site.linears) {
      plan.treatments.emplace(linear.module, Treatment{scheme, method, pre_scaled});
    }
  }
  require_whole_blocks(plan, subject);
  settle_steps(plan, storage, subject.inventory);
  complete_plan(plan, storage, subject);
  return plan;
}

void complete_plan(Plan& plan, const Storage& storage, const Subject& subject,
                   const std::vector<MatrixSpec>& extra_linears) {
  require_holds(storage, plan.cache, plan.schemes.size() > 1);
  for (const Site& site : subject.inventory.sites) require_storable(plan, storage, subject, site);
  for (const MatrixSpec& linear : extra_linears) require_storable(plan, storage, subject, {Role::kMlp, {linear}});
  decide_caches(plan, subject.inventory);
  decide_tensors(plan, storage, subject, extra_linears);
  for (const auto& [module, treatment] : plan.treatments) plan.listed.emplace_back(module, treatment.scheme);
  for (const Site& site : subject.inventory.sites) {
    const Treatment* treatment = plan.treatment_of(site);
    if (treatment == nullptr) continue;
    if (!site.unstored_member.empty()) plan.listed.emplace_back(site.unstored_member, treatment->scheme);
    // For many families SGLang does not know a group's members, and builds it as floats unless a mix names the group.
    const bool is_group = !site.fused_module.empty() && site.fused_module.find(".experts.") == std::string::npos;
    if (is_group && plan.schemes.size() > 1) plan.fused.emplace_back(site.fused_module, treatment->scheme);
  }
  if (!subject.model.missing_prefix.empty()) {
    for (const auto& [module, scheme] : std::vector(plan.listed)) {
      plan.listed.emplace_back(subject.model.prefixed(module), scheme);
    }
  }
  plan.excluded = list_exclusions(plan, subject.model, subject.inventory);
}

}  // namespace tare
