#include "pipeline/planning/layout_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/option_errors.h"
#include "base/strings.h"
#include "engines/safeguards.h"
#include "layouts/gguf/planning.h"

namespace tare {
namespace {

// Gives what the recipe would ask of an engine in a dense model. Throws an Error if the layout cannot hold the recipe.
Usage dense_usage(const Recipe& recipe, const Layout& layout) {
  Usage usage{.layout = &layout, .lists_fused = true, .cache = recipe.cache};
  for (const Setting* setting : recipe.settings()) {
    const Scheme scheme = fit_setting(*setting, layout, DType::kBf16);
    if (layout.holds_codes()) usage.uses.push_back({scheme});
  }
  require_holds(layout, recipe.cache, usage.is_mixed());
  return usage;
}

std::optional<Usage> try_dense_usage(const Recipe& recipe, const Layout& layout) {
  try {
    return dense_usage(recipe, layout);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_modelopts_own(const Setting* setting) {
  return !setting->scheme || setting->scheme->name == "FP8" || setting->scheme->name == "NVFP4";
}

// This names the first target that does not load a checkpoint. `engine` is null if all of them do.
struct Objection {
  const Engine* engine = nullptr;
  Verdict verdict;
};

Problem refusal_by(const Objection& objection, const QuantizeRequest& request, const Layout& layout) {
  const Recipe& recipe = request.recipe;
  std::string what = recipe.usual.scheme && recipe.rules.empty() ? recipe.usual.scheme->name : "this recipe";
  if (!recipe.choices.empty()) what = "this mix of formats";
  if (recipe.cache != nullptr) what += fmt::format(" with an {} KV cache", recipe.cache->name);
  if (request.gpu != nullptr) what += fmt::format(" on {}", request.gpu->name);
  what += fmt::format(" in the {} layout", layout.name());
  std::string cause = describe(*objection.engine, objection.verdict, what);
  if (request.layout == nullptr && !layout.is_gguf())
    cause += request.targets.size() > 1 ? "; no other layout suits all the targets" : "; no other layout works either";
  return {.place = "--target", .cause = cause, .remedy = kOtherLayout};
}

Objection objection_to(const Claims& claims, const Engines& targets) {
  for (const Engine* engine : targets) {
    if (const Verdict& verdict = claims.of(*engine).verdict; !verdict.loads()) return {engine, verdict};
  }
  return {};
}

// The model is not open yet, so a target objects only if it would load neither a dense model nor a mixture of experts.
Objection objection_to(Usage dense, const QuantizeRequest& request) {
  Usage mixture = dense;
  for (Use& use : mixture.uses) use.role = Role::kExpert;
  dense.restated = may_restate(dense);
  for (const Engine* engine : request.targets) {
    const Verdict verdict = judge_format(*engine, dense, request.gpu);
    if (!verdict.loads() && verdict.spare.empty() && !judge_format(*engine, mixture, request.gpu).loads())
      return {engine, verdict};
  }
  return {};
}

// Some kernels requantize FP8 tiles to scales that are powers of two. Storing such scales gains about as much there as
// it loses elsewhere, so it pays only if every target does that.
bool targets_round_tiles_again(const Usage& usage, const QuantizeRequest& request) {
  bool has_tiles = false;
  for (const Use& use : usage.uses) {
    if (use.scheme.weights.block_rows == 1 || request.gpu == nullptr) continue;
    for (const Engine* engine : request.targets) {
      if (!engine->product(use, usage, *request.gpu).power_of_two) return false;
      has_tiles = has_tiles || !use.scheme.weights.power_of_two;
    }
  }
  return has_tiles;
}

// Plans a source in several layouts. It opens the source at most twice: with its experts stacked, and separate.
class Planner {
 public:
  explicit Planner(const CheckpointOpener& open) : open_(open) {
    sources_[0] = std::make_shared<const Checkpoint>(open({.unknown = Unknown::kInfer, .as_floats = true}));
  }

  const Checkpoint& source() const { return *sources_[0]; }

  PlannedOutput plan(const QuantizeRequest& request, const Recipe& recipe, const Layout& layout) {
    const bool separate =
        !layout.stacks_experts() && std::ranges::any_of(source().inventory.expert_groups, &ExpertGroup::stacked);
    std::shared_ptr<const Checkpoint>& checkpoint = sources_.at(separate ? 1 : 0);
    if (!checkpoint) {
      checkpoint = std::make_shared<const Checkpoint>(
          open_({.unknown = Unknown::kInfer, .as_floats = true, .separate_experts = true}));
    }
    if (layout.is_gguf())
      return {checkpoint, layout, make_gguf_plan(recipe, *checkpoint), request.shard_bytes, request.gpu};
    const bool is_named = request.layout != nullptr || recipe.layout == layout.name();
    return {checkpoint, layout,
            is_named ? make_plan(recipe, layout, checkpoint->subject())
                     : make_safe_plan(recipe, layout, *checkpoint, request.targets, request.gpu),
            request.shard_bytes, request.gpu};
  }

  PlannedOutput plan_with_best_scales(const QuantizeRequest& request, const Layout& layout) {
    Recipe recipe = request.recipe;
    PlannedOutput planned = plan(request, recipe, layout);
    if (!targets_round_tiles_again(planned.claims.usage, request)) return planned;
    for (Setting* setting : recipe.settings()) setting->power_of_two = setting->power_of_two.value_or(true);
    return plan(request, recipe, layout);
  }

 private:
  const CheckpointOpener& open_;
  std::array<std::shared_ptr<const Checkpoint>, 2> sources_;
};

void require_family(const Checkpoint& source, const Engines& targets) {
  if (targets.empty()) return;
  const Usage usage = usage_of(source);
  for (const Engine* engine : targets) {
    const Verdict verdict = judge_family(*engine, usage);
    if (verdict.loads()) continue;
    Engines having = all_engines();
    std::erase_if(having, [&](const Engine* other) { return !judge_family(*other, usage).loads(); });
    refuse_option("--target", describe(*engine, verdict, "this model"),
                  having.empty() ? "leave it out, and name a layout with --layout if you need one"
                                 : "choose a target that has it: " + comma_list(names_of_engines(having)));
  }
}

// The preferred layout comes first. Some may be unable to hold the recipe.
std::vector<const Layout*> layouts_to_try(const QuantizeRequest& request) {
  if (request.layout != nullptr) return {request.layout};
  if (request.wants_gguf()) return {&gguf_layout()};
  if (request.targets.empty() && request.gpu == nullptr &&
      std::ranges::all_of(request.recipe.settings(), is_modelopts_own)) {
    return {&default_layout()};
  }
  const Recipe& recipe = request.recipe;
  std::vector<const Layout*> layouts(all_layouts().begin(), all_layouts().end());
  std::erase_if(layouts, [](const Layout* layout) {
    return !layout->holds_codes() || !layout->traits().is_written || layout->is_gguf();
  });
  if (std::ranges::all_of(recipe.settings(), is_modelopts_own) || !recipe.rules.empty() || !recipe.choices.empty() ||
      recipe.layout == default_layout().name()) {
    std::ranges::stable_partition(layouts, [](const Layout* layout) { return layout == &default_layout(); });
  }
  return layouts;
}

constexpr int kGoodEnough = 5;

// Asks about the GPU that is named, or else about every GPU.
bool vllm_misreads(const Claims& claims) {
  return std::ranges::any_of(all_gpus(), [&](const Gpu& gpu) {
    return (claims.gpu == nullptr || claims.gpu == &gpu) &&
           judge_format(vllm(), claims.usage, &gpu).answer == Answer::kMisreads;
  });
}

// Rates a layout, up to kGoodEnough. Nothing can make vLLM or SGLang refuse a checkpoint that they would misread, so
// such a layout rates lower than one that they do not load.
int merit(const QuantizeRequest& request, const PlannedOutput& planned) {
  const Claims& claims = planned.claims;
  if (!request.targets.empty()) {
    // One more target that loads it outweighs how near the others come.
    int merit = kGoodEnough;
    for (const Engine* engine : request.targets) {
      if (!claims.of(*engine).verdict.loads()) merit += claims.nearness(*engine) - 100;
    }
    return merit;
  }
  if (vllm_misreads(claims)) return -1;
  if (claims.of(vllm()).of_format.loads()) {
    return claims.of(sglang()).of_format.answer == Answer::kMisreads ? kGoodEnough - 1 : kGoodEnough;
  }
  int nearest = 0;
  for (const Engine* engine : all_engines()) {
    if (engine->is_server()) nearest = std::max(nearest, std::min(claims.nearness(*engine), 3));
  }
  // transformers is of more use than a server that might load it.
  return nearest < 3 && !claims.engines().empty() ? 2 : nearest;
}

PlannedOutput best_plan(const QuantizeRequest& request, Planner& planner) {
  std::optional<PlannedOutput> best;
  int best_merit = 0;
  std::optional<Problem> refusal;
  for (const Layout* layout : layouts_to_try(request)) {
    if (!try_dense_usage(request.recipe, *layout)) continue;
    try {
      PlannedOutput planned = planner.plan_with_best_scales(request, *layout);
      if (const int own = merit(request, planned); !best || own > best_merit) {
        best.emplace(std::move(planned));
        best_merit = own;
      }
      if (best_merit == kGoodEnough) break;
    } catch (const Error& error) {
      // If a layout that is only for experts does not suit the model, that tells the user little.
      if (!refusal && (layout->widest_extent() == Extent::kAll || request.layout != nullptr)) refusal = error.problem();
    }
  }
  if (!best) {
    // If no layout can hold the recipe, this throws the reason of the named or the default one.
    if (!refusal)
      dense_usage(request.recipe, request.layout != nullptr
                                      ? *request.layout
                                      : (request.wants_gguf() ? gguf_layout() : default_layout()));
    throw Error(refusal.value_or(Problem{}));
  }
  if (const Objection objection = objection_to(best->claims, request.targets); objection.engine != nullptr) {
    throw Error(refusal_by(objection, request, best->layout));
  }
  return *std::move(best);
}

// Where the usual choice would load nowhere, this plans as if vLLM were the target, if that works.
PlannedOutput loadable_plan(const QuantizeRequest& request, Planner& planner) {
  PlannedOutput usual = best_plan(request, planner);
  if (request.layout != nullptr || !usual.claims.usage.is_known || !usual.claims.engines().empty()) return usual;
  QuantizeRequest aimed = request;
  aimed.targets = {&vllm()};
  try {
    if (PlannedOutput other = best_plan(aimed, planner); !vllm_misreads(other.claims)) return other;
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
  }
  return usual;
}

PlannedOutput checked_plan(const QuantizeRequest& request, Planner& planner) {
  require_family(planner.source(), request.targets);
  PlannedOutput planned = loadable_plan(request, planner);
  if (!planned.source->declarations.empty()) {
    planned.warnings.emplace_back("the source is already quantized, so its error adds to the errors reported here");
  }
  const Claims& claims = planned.claims;
  const bool is_users_choice = claims.gpu == nullptr && request.layout != nullptr;
  if (is_users_choice || !claims.usage.is_known || !claims.engines().empty()) return planned;
  const Engine* nearest =
      std::ranges::max(engines_for(planned.layout), {}, [&](const Engine* own) { return claims.nearness(*own); });
  planned.warnings.push_back(fmt::format("no engine is known to load the output{}: {}",
                                         claims.gpu != nullptr ? fmt::format(" on {}", claims.gpu->name) : "",
                                         describe(*nearest, claims.of(*nearest).verdict)));
  return planned;
}

}  // namespace

bool may_be_possible(const QuantizeRequest& request) {
  return std::ranges::any_of(layouts_to_try(request), [&](const Layout* layout) {
    const std::optional<Usage> usage = try_dense_usage(request.recipe, *layout);
    return usage && objection_to(*usage, request).engine == nullptr;
  });
}

PlannedOutput choose_plan(const QuantizeRequest& request, const CheckpointOpener& open) {
  Planner planner(open);
  return checked_plan(request, planner);
}

PlannedOutput plan_output(const QuantizeRequest& request, const CheckpointOpener& open) {
  Planner planner(open);
  try {
    return checked_plan(request, planner);
  } catch (const Error& error) {
    Problem problem = error.problem();
    if (problem.remedy != kOtherLayout) throw;
    problem.remedy = refusal_advice(request, [&](const QuantizeRequest& changed) {
      if (!may_be_possible(changed)) return false;
      const PlannedOutput planned = best_plan(changed, planner);
      // Without a target, a layout that merely holds the job is no advice while tare could choose a better one.
      return changed.layout == nullptr || !planned.claims.usage.is_known || !planned.claims.engines().empty();
    });
    throw Error(problem);
  }
}

PlannedOutput plan_as_begun(const QuantizeRequest& request, const CheckpointOpener& open, const Resume& resume) {
  std::vector<QuantizeRequest> tries{request};
  for (const Layout* layout : layouts_to_try(request)) {
    tries.push_back(request);
    tries.back().layout = layout;
    tries.back().targets.clear();
  }
  for (const QuantizeRequest& tried : tries) {
    try {
      PlannedOutput planned = choose_plan(tried, open);
      if (!resume.has_shards(planned.shards)) continue;
      if (request.layout == nullptr) bar_misreaders(planned.plan, planned.claims.usage);
      return planned;
    } catch (const Error& error) {
      if (error.problem().fault != Fault::kInput) throw;
    }
  }
  return plan_output(request, open);
}

}  // namespace tare
