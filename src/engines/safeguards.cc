#include "engines/safeguards.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/claims.h"
#include "engines/terms.h"

namespace tare {
namespace {

// Per-tensor FP8 has the same tensors in both layouts, and TensorRT-LLM alone prefers hf_quant_config.json.
bool can_restate(const Plan& plan, Usage usage) {
  if (plan.schemes.size() != 1 || usage.cache != nullptr) return false;
  const auto loads = [&](const Engine& engine) { return judge_format(engine, usage, nullptr).loads(); };
  const bool suits_sglang = loads(sglang());
  usage.layout = &compressed_tensors_layout();
  if (!usage.is_known || usage.has_experts() || !transformers().judge_family(usage).loads()) return false;
  return (!suits_sglang || loads(sglang())) && loads(vllm()) && loads(transformers());
}

// Keeps a few layers as floats if a target needs that. Without a target, it does so for an engine that would misread
// them, or if no engine would load the result. Returns whether it changed the recipe.
bool spare_layers(Recipe& recipe, const Usage& usage, const Engines& targets, const Gpu* gpu) {
  const auto loads = [&](const Engine* engine) { return judge_format(*engine, usage, gpu).loads(); };
  const bool is_needed = !targets.empty() || std::ranges::none_of(all_engines(), loads);
  for (const Engine* engine : targets.empty() ? all_engines() : targets) {
    const Verdict verdict = judge_format(*engine, usage, gpu);
    if (verdict.spare.empty() || (!is_needed && verdict.answer != Answer::kMisreads) ||
        std::ranges::count(recipe.exclude, verdict.spare, &Pattern::text) > 0) {
      continue;
    }
    recipe.exclude.emplace_back(verdict.spare);
    recipe.warnings.push_back(fmt::format("{} stays floats for {}, because {}; {} can quantize it", verdict.spare,
                                          engine->title(), verdict.reason,
                                          targets.empty() ? "--target or --layout" : "another --target"));
    return true;
  }
  return false;
}

// Below 4 bits zero points are tare's own choice, so they give way if an engine loads the output only without them.
// That engine is a target or, where none would load it otherwise, any. Returns whether it changed the recipe.
bool omit_zero_points(Recipe& recipe, const Usage& usage, const Engines& targets, const Gpu* gpu) {
  std::vector<Setting*> open = recipe.settings();
  std::erase_if(open, [](const Setting* setting) {
    return setting->zero_point || !is_under_4_bits(setting->scheme.value_or(Scheme()).weights);
  });
  const auto loads = [&](const Engine* engine) { return judge_format(*engine, usage, gpu).loads(); };
  if (open.empty() || (targets.empty() && std::ranges::any_of(all_engines(), loads))) return false;
  Usage symmetric = usage;
  for (Use& use : symmetric.uses) use.scheme.weights.zero_point &= !is_under_4_bits(use.scheme.weights);
  for (const Engine* engine : targets.empty() ? all_engines() : targets) {
    if (loads(engine) || !judge_format(*engine, symmetric, gpu).loads()) continue;
    for (Setting* setting : open) setting->zero_point = false;
    recipe.warnings.push_back(fmt::format("the weights get no zero points for {}, because {}; that raises the error",
                                          engine->title(), judge_format(*engine, usage, gpu).reason));
    return true;
  }
  return false;
}

// An FP8 cache without scales runs at 1 in every server, so it suits a target that cannot load them.
void omit_cache_scales(Plan& plan, Usage& usage, const Engines& targets, const Gpu* gpu) {
  if (plan.caches.empty() || plan.cache->format != kFp8) return;
  Usage unscaled = usage;
  unscaled.cache_scales = CacheScales::kNone;
  for (const Engine* engine : targets) {
    const Verdict verdict = judge_format(*engine, usage, gpu);
    const Verdict without = judge_format(*engine, unscaled, gpu);
    if (verdict.loads() || verdict.reason == without.reason) continue;
    plan.warnings.push_back(
        fmt::format("the KV cache gets no scales and runs at 1 for {}, because {}", engine->title(), verdict.reason));
    plan.caches.clear();
    usage = std::move(unscaled);
    return;
  }
}

}  // namespace

Plan make_safe_plan(Recipe recipe, const Layout& layout, const Checkpoint& source, const Engines& targets,
                    const Gpu* gpu) {
  // A scale per row has over twice the error of groups, so W4A16 does not get it just because this layout is left.
  for (Setting* setting : recipe.settings()) {
    if (targets.empty() && setting->scheme && setting->leaves_group_size()) {
      setting->scheme->weights.block = kUsualGroupSize;
    }
  }
  while (true) {
    Plan plan = make_plan(recipe, layout, source.subject());
    Usage usage = usage_of(plan, layout, source);
    // For transformers alone, compressed-tensors itself comes later among the candidates.
    usage.restated = plan.safeguards.restated =
        may_restate(usage) && targets != Engines{&transformers()} && can_restate(plan, usage);
    omit_cache_scales(plan, usage, targets, gpu);
    if (spare_layers(recipe, usage, targets, gpu) || omit_zero_points(recipe, usage, targets, gpu)) continue;
    if (layout.traits().keeps_stock_config) bar_misreaders(plan, usage);  // add_safeguards does so for the others.
    return plan;
  }
}

bool may_restate(const Usage& usage) {
  return usage.layout == &modelopt_layout() &&
         std::ranges::all_of(usage.uses, [](const Use& use) { return use.is({"FP8"}); });
}

void add_safeguards(Plan& plan, const Usage& usage) {
  for (const Engine* engine : all_engines()) engine->clarify_exclusions(plan);
  plan.safeguards.excludes_absorbed_by_pattern =
      usage.is({"mistral4"}) &&
      std::ranges::none_of(usage.uses, [](const Use& use) { return use.role == Role::kAbsorbed; });
  if (!usage.layout->holds_codes() || !usage.layout->traits().keeps_stock_config) bar_misreaders(plan, usage);
}

void bar_misreaders(Plan& plan, const Usage& usage) {
  for (const Engine* engine : all_engines()) {
    if (judge_format(*engine, usage, nullptr).answer == Answer::kMisreads) engine->force_refusal(plan.safeguards);
  }
}

}  // namespace tare
