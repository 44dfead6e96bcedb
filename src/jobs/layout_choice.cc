#include "jobs/layout_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/strings.h"
#include "engines/safeguards.h"
#include "jobs/claims_report.h"

namespace tare {
namespace {

// What the recipe would ask of an engine in a dense model. An Error if the layout cannot hold it.
Usage prospect(const Recipe& recipe, const Layout& layout) {
  Usage usage{.layout = &layout, .lists_fused = true, .cache = recipe.cache};
  for (const Setting* setting : recipe.settings()) {
    const Scheme scheme = fit_setting(*setting, layout, DType::kBf16);
    if (layout.holds_codes()) usage.uses.push_back({scheme});
  }
  require_holds(layout, recipe.cache, usage.is_mixed());
  return usage;
}

bool can_hold(const Recipe& recipe, const Layout& layout) {
  try {
    prospect(recipe, layout);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_modelopts_own(const Setting* setting) {
  return !setting->scheme || setting->scheme->name == "FP8" || setting->scheme->name == "NVFP4";
}

// Those that can hold the recipe, the preferred first.
std::vector<const Layout*> candidates(const Recipe& recipe) {
  std::vector<const Layout*> layouts(all_layouts().begin(), all_layouts().end());
  std::erase_if(layouts, [&](const Layout* layout) { return !layout->holds_codes() || !can_hold(recipe, *layout); });
  if (std::ranges::all_of(recipe.settings(), is_modelopts_own) || !recipe.rules.empty() || !recipe.choices.empty() ||
      recipe.layout == "modelopt") {
    std::ranges::stable_partition(layouts, [](const Layout* layout) { return layout == &modelopt_layout(); });
  }
  return layouts;
}

// The first target that does not load a checkpoint, with its verdict.
struct Objection {
  const Engine* engine = nullptr;
  Verdict verdict;
};

// Whether the layout holds the recipe, and every target loads that.
using Judge = std::function<bool(const Recipe&, const Layout&)>;

// The options that would give what the targets load, with as little change as possible.
std::string way_out(const Recipe& asked, const Judge& judge) {
  const auto layout_for = [&](const Recipe& recipe) -> std::string {
    for (const Layout* layout : candidates(recipe)) {
      if (judge(recipe, *layout)) return fmt::format("--layout {}", layout->name());
    }
    return "";
  };
  if (const std::string layout = layout_for(asked); !layout.empty()) return "pass " + layout;
  Recipe other = asked;
  other.cache = nullptr;
  if (const std::string layout = layout_for(other); !layout.empty()) return "pass --kv-cache none " + layout;
  other.rules.clear();
  other.choices.clear();
  const int bits = asked.usual.scheme ? asked.usual.scheme->weights.element.bits : 8;
  for (const int wanted_bits : {bits, 12 - bits}) {
    for (const char* name : {"NVFP4", "W4A16_AWQ", "W4A16_MXFP4", "FP8", "FP8_BLOCK_SCALES", "W8A16"}) {
      other.usual = {*find_scheme(name)};
      if (find_scheme(name)->weights.element.bits != wanted_bits) continue;
      if (const std::string layout = layout_for(other); !layout.empty()) {
        return fmt::format("pass --algo {} {}{}", name, asked.cache != nullptr ? "--kv-cache none " : "", layout);
      }
    }
  }
  return "choose another scheme, engine or GPU";
}

[[noreturn]] void refuse_target(const QuantizeRequest& request, const Layout& layout, const Objection& objection,
                                const Judge& judge) {
  const Recipe& recipe = request.recipe;
  std::string what = recipe.usual.scheme && recipe.rules.empty() ? recipe.usual.scheme->name : "this recipe";
  if (!recipe.choices.empty()) what = "this mix of formats";
  if (recipe.cache != nullptr) what += fmt::format(" with an {} KV cache", recipe.cache->name);
  if (request.gpu != nullptr) what += fmt::format(" on {}", request.gpu->name);
  what += fmt::format(" in the {} layout", layout.name());
  std::string cause = describe(*objection.engine, objection.verdict, what);
  if (request.layout == nullptr)
    cause += request.targets.size() > 1 ? "; no other layout suits all the targets" : "; no other layout will do";
  throw Error({.place = "--target", .cause = cause, .remedy = way_out(recipe, judge)});
}

[[noreturn]] void refuse_layout(Problem problem, const QuantizeRequest& request, const Judge& judge) {
  if (problem.remedy == kOtherLayout) problem.remedy = way_out(request.recipe, judge);
  throw Error(problem);
}

Objection objection_to(const Claims& claims, const Engines& targets) {
  for (const Engine* engine : targets) {
    if (const Verdict& verdict = claims.of(*engine).verdict; !verdict.loads()) return {engine, verdict};
  }
  return {};
}

// Before the model is opened, a target may still load what a dense model or a mixture would ask of it.
Objection objection_to(Usage dense, const QuantizeRequest& request) {
  Usage mixture = dense;
  for (Use& use : mixture.uses) use.role = Role::kExpert;
  dense.restated = dense.layout == &modelopt_layout() &&
                   std::ranges::all_of(dense.uses, [](const Use& use) { return use.is({"FP8"}); });
  for (const Engine* engine : request.targets) {
    const Verdict verdict = judge_format(*engine, dense, request.gpu);
    if (!verdict.loads() && verdict.spare.empty() && !judge_format(*engine, mixture, request.gpu).loads())
      return {engine, verdict};
  }
  return {};
}

// Scales that are powers of two gain about as much where tiles are rounded again as they lose elsewhere.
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

// Opens the source in each form of its experts at most once.
class Planner {
 public:
  Planner(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open)
      : request_(request), open_(open) {
    sources_[0] = std::make_shared<const Checkpoint>(open({.unknown = Unknown::kInfer, .as_floats = true}));
  }

  const Checkpoint& source() const { return *sources_[0]; }

  PlannedOutput plan(const Recipe& recipe, const Layout& layout) {
    const bool separate =
        !layout.stacks_experts() && std::ranges::any_of(source().inventory.expert_groups, &ExpertGroup::stacked);
    std::shared_ptr<const Checkpoint>& checkpoint = sources_.at(separate ? 1 : 0);
    if (!checkpoint) {
      checkpoint = std::make_shared<const Checkpoint>(
          open_({.unknown = Unknown::kInfer, .as_floats = true, .separate_experts = true}));
    }
    const bool is_named = request_.layout != nullptr || recipe.layout == layout.name();
    return {checkpoint, layout,
            is_named ? make_plan(recipe, layout, checkpoint->subject())
                     : make_safe_plan(recipe, layout, *checkpoint, request_.targets, request_.gpu),
            request_.shard_bytes, request_.gpu};
  }

  PlannedOutput plan_with_best_scales(Recipe recipe, const Layout& layout) {
    PlannedOutput planned = plan(recipe, layout);
    if (!targets_round_tiles_again(planned.claims.usage, request_)) return planned;
    for (Setting* setting : recipe.settings()) setting->power_of_two = setting->power_of_two.value_or(true);
    return plan(recipe, layout);
  }

  Judge judge() {
    return [this](const Recipe& recipe, const Layout& layout) {
      try {
        return objection_to(plan(recipe, layout).claims, request_.targets).engine == nullptr;
      } catch (const Error&) {
        return false;
      }
    };
  }

 private:
  const QuantizeRequest& request_;
  const std::function<Checkpoint(const Opening&)>& open_;
  std::array<std::shared_ptr<const Checkpoint>, 2> sources_;
};

void require_family(const Checkpoint& source, const Engines& targets) {
  if (targets.empty()) return;
  const Usage usage = usage_of(source);
  Engines having = all_engines();
  std::erase_if(having, [&](const Engine* engine) { return !judge_family(*engine, usage).loads(); });
  for (const Engine* engine : targets) {
    const Verdict verdict = judge_family(*engine, usage);
    if (verdict.loads()) continue;
    throw Error({.place = "--target",
                 .cause = describe(*engine, verdict, "this model"),
                 .remedy = having.empty() ? "leave it out, and name a layout with --layout if you need one"
                                          : "choose among " + comma_list(names_of_engines(having))});
  }
}

std::vector<const Layout*> layouts_to_try(const QuantizeRequest& request) {
  if (request.layout != nullptr) return {request.layout};
  if (request.targets.empty() && request.gpu == nullptr &&
      std::ranges::all_of(request.recipe.settings(), is_modelopts_own)) {
    return {&modelopt_layout()};
  }
  return candidates(request.recipe);
}

constexpr int kGoodEnough = 3;

// On the GPU that is named, or else on any.
bool vllm_misreads(const Claims& claims) {
  return std::ranges::any_of(all_gpus(), [&](const Gpu& gpu) {
    return (claims.gpu == nullptr || claims.gpu == &gpu) &&
           judge_format(vllm(), claims.usage, &gpu).answer == Answer::kMisreads;
  });
}

// Nothing makes vLLM or SGLang refuse what it would misread, so another layout is better than that.
int merit(const QuantizeRequest& request, const PlannedOutput& planned) {
  const Claims& claims = planned.claims;
  if (!request.targets.empty()) {
    const auto refusing = std::ranges::count_if(
        request.targets, [&](const Engine* engine) { return !claims.of(*engine).verdict.loads(); });
    return refusing == 0 ? kGoodEnough : -static_cast<int>(refusing);
  }
  if (vllm_misreads(claims)) return -1;
  if (claims.of(vllm()).of_format.loads()) {
    return claims.of(sglang()).of_format.answer == Answer::kMisreads ? kGoodEnough - 1 : kGoodEnough;
  }
  return std::ranges::any_of(claims.all,
                             [](const Claim& claim) { return claim.engine->is_server() && claim.of_format.loads(); })
             ? 1
             : 0;
}

}  // namespace

void check_layout(const QuantizeRequest& request) {
  const Judge judge = [&](const Recipe& recipe, const Layout& layout) {
    return layout.widest_extent() == Extent::kAll && can_hold(recipe, layout) &&
           std::ranges::all_of(request.targets, [&](const Engine* engine) {
             return judge_format(*engine, prospect(recipe, layout), request.gpu).loads();
           });
  };
  const std::vector<const Layout*> layouts = layouts_to_try(request);
  try {
    prospect(request.recipe, layouts.empty() ? modelopt_layout() : *layouts[0]);
  } catch (const Error& error) {
    refuse_layout(error.problem(), request, judge);
  }
  const auto objection_in = [&](const Layout* layout) {
    return objection_to(prospect(request.recipe, *layout), request);
  };
  if (layouts.empty() ||
      !std::ranges::all_of(layouts, [&](const Layout* layout) { return objection_in(layout).engine != nullptr; }))
    return;
  // That a layout for experts alone does not suit the model says the least.
  const Layout* usual = layouts.size() > 1 && layouts[0]->widest_extent() != Extent::kAll ? layouts[1] : layouts[0];
  refuse_target(request, *usual, objection_in(usual), judge);
}

PlannedOutput plan_output(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open) {
  Planner planner(request, open);
  require_family(planner.source(), request.targets);
  std::optional<PlannedOutput> best;
  std::optional<Problem> refusal;
  for (const Layout* layout : layouts_to_try(request)) {
    try {
      PlannedOutput planned = planner.plan_with_best_scales(request.recipe, *layout);
      if (!best || merit(request, planned) > merit(request, *best)) best.emplace(std::move(planned));
      if (merit(request, *best) == kGoodEnough) break;
    } catch (const Error& error) {
      // That a layout for experts alone does not suit the model says the least.
      if (!refusal && (layout->widest_extent() == Extent::kAll || request.layout != nullptr)) refusal = error.problem();
    }
  }
  if (!best) refuse_layout(refusal.value_or(Problem{}), request, planner.judge());
  if (const Objection objection = objection_to(best->claims, request.targets); objection.engine != nullptr) {
    refuse_target(request, best->layout, objection, planner.judge());
  }
  if (!best->source->declarations.empty()) {
    best->warnings.emplace_back("the source is already quantized, so its error adds to the errors reported here");
  }
  return *std::move(best);
}

PlannedOutput plan_as_begun(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open,
                            const Resume& resume) {
  std::vector<QuantizeRequest> tries{request};
  for (const Layout* layout : layouts_to_try(request)) {
    tries.push_back(request);
    tries.back().layout = layout;
    tries.back().targets.clear();
  }
  for (const QuantizeRequest& tried : tries) {
    try {
      PlannedOutput planned = plan_output(tried, open);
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
