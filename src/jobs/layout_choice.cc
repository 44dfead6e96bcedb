#include "jobs/layout_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/strings.h"
#include "layouts/safeguards.h"

namespace tare {
namespace {

// What the recipe would ask of an engine in a dense model. An Error if the layout cannot hold it.
Usage prospect(const Recipe& recipe, const Layout& layout) {
  Usage usage{.cache = recipe.cache};
  for (const Setting* setting : recipe.settings()) {
    usage.add({Role::kMlp}, {}, fit_setting(*setting, layout, DType::kBf16), false);
  }
  require_holds(layout, recipe.cache, usage.mixed);
  return usage;
}

std::optional<Engines> prospective_engines(const Recipe& recipe, const Layout& layout) {
  try {
    return layout.engines(prospect(recipe, layout));
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_modelopts_own(const Setting* setting) {
  return !setting->scheme || setting->scheme->name == "FP8" || setting->scheme->name == "NVFP4";
}

// Those that can hold the recipe, the preferred first.
std::vector<const Layout*> candidates(const Recipe& recipe) {
  std::vector<const Layout*> layouts(all_layouts().begin(), all_layouts().end());
  std::erase_if(layouts,
                [&](const Layout* layout) { return !layout->holds_codes() || !prospective_engines(recipe, *layout); });
  if (std::ranges::all_of(recipe.settings(), is_modelopts_own) || !recipe.rules.empty() || !recipe.choices.empty() ||
      recipe.layout == "modelopt") {
    std::ranges::stable_partition(layouts, [](const Layout* layout) { return layout == &modelopt_layout(); });
  }
  return layouts;
}

using Judge = std::function<std::optional<Engines>(const Recipe&, const Layout&)>;

// The options that would give what `wanted` loads, with as little change as possible.
std::string way_out(const Recipe& asked, Engines wanted, const Judge& judge) {
  const auto layout_for = [&](const Recipe& recipe) -> std::string {
    for (const Layout* layout : candidates(recipe)) {
      const std::optional<Engines> engines = judge(recipe, *layout);
      if (engines && (*engines & wanted) == wanted) return fmt::format("--layout {}", layout->name());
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
    for (const char* name : {"NVFP4", "W4A16_AWQ", "W4A16_MXFP4", "FP8", "FP8_BLOCK_SCALES"}) {
      other.usual = {*find_scheme(name)};
      if (find_scheme(name)->weights.element.bits != wanted_bits) continue;
      if (const std::string layout = layout_for(other); !layout.empty()) {
        return fmt::format("pass --algo {} {}{}", name, asked.cache != nullptr ? "--kv-cache none " : "", layout);
      }
    }
  }
  return "choose another scheme or engine";
}

[[noreturn]] void refuse_target(const QuantizeRequest& request, const Judge& judge) {
  const std::string where =
      request.layout != nullptr ? fmt::format("the {} layout", request.layout->name()) : "any layout";
  const Recipe& recipe = request.recipe;
  std::string what = recipe.usual.scheme && recipe.rules.empty() ? recipe.usual.scheme->name : "this recipe";
  if (!recipe.choices.empty()) what = "this mix of formats";
  throw Error({.place = "--target",
               .cause = fmt::format(
                   "{} does not load {}{} in {}", request.target->title, what,
                   recipe.cache != nullptr ? fmt::format(" with an {} KV cache", recipe.cache->name) : "", where),
               .remedy = way_out(recipe, request.target->bit, judge)});
}

[[noreturn]] void refuse_layout(Problem problem, const QuantizeRequest& request, const Judge& judge) {
  if (problem.remedy == kOtherLayout) {
    problem.remedy = way_out(request.recipe, request.target != nullptr ? request.target->bit : 0, judge);
  }
  throw Error(problem);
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
                     : make_safe_plan(recipe, layout, *checkpoint, request_.target),
            request_.shard_bytes};
  }

  Judge judge() {
    return [this](const Recipe& recipe, const Layout& layout) -> std::optional<Engines> {
      try {
        return plan(recipe, layout).layout_engines;
      } catch (const Error&) {
        return std::nullopt;
      }
    };
  }

 private:
  const QuantizeRequest& request_;
  const std::function<Checkpoint(const Opening&)>& open_;
  std::array<std::shared_ptr<const Checkpoint>, 2> sources_;
};

void require_family(const Checkpoint& source, const Engine* target) {
  if (target == nullptr || source.model.layers.empty() || (source.model.engines & target->bit) != 0) return;
  throw Error({.place = "--target",
               .cause = fmt::format("{} has no code for this model's family", target->title),
               .remedy = source.model.engines != 0 ? "choose one of " + comma_list(targets_of(source.model.engines))
                                                   : "leave it out"});
}

std::vector<const Layout*> layouts_to_try(const QuantizeRequest& request) {
  if (request.layout != nullptr) return {request.layout};
  if (request.target == nullptr && std::ranges::all_of(request.recipe.settings(), is_modelopts_own)) {
    return {&modelopt_layout()};
  }
  return candidates(request.recipe);
}

// 2 is good enough. Nothing makes vLLM refuse what it would misread, so any other layout is better than that.
int merit(const QuantizeRequest& request, const PlannedOutput& planned) {
  if (request.target != nullptr) return (planned.layout_engines & request.target->bit) != 0 ? 2 : -1;
  if ((planned.layout_engines & kVllm) != 0) return 2;
  if ((planned.layout.misreaders(usage_of(planned.plan, planned.source->inventory)) & kVllm) != 0) return -1;
  return (planned.layout_engines & (kTensorRtLlm | kSglang)) != 0 ? 1 : 0;
}

}  // namespace

void check_layout(const QuantizeRequest& request) {
  const Judge judge = [](const Recipe& recipe, const Layout& layout) {
    return layout.widest_extent() == Extent::kAll ? prospective_engines(recipe, layout) : std::nullopt;
  };
  const std::vector<const Layout*> layouts = layouts_to_try(request);
  try {
    prospect(request.recipe, layouts.empty() ? modelopt_layout() : *layouts[0]);
  } catch (const Error& error) {
    refuse_layout(error.problem(), request, judge);
  }
  const auto could_serve = [&](const Layout* layout) {
    Usage usage = prospect(request.recipe, *layout);
    const Engines dense = layout->engines(usage);
    for (Use& use : usage.uses) use.role = Role::kExpert;
    return ((dense | layout->engines(usage)) & request.target->bit) != 0;
  };
  if (request.target != nullptr && std::ranges::none_of(layouts, could_serve)) refuse_target(request, judge);
}

PlannedOutput plan_output(const QuantizeRequest& request, const std::function<Checkpoint(const Opening&)>& open) {
  Planner planner(request, open);
  require_family(planner.source(), request.target);
  std::optional<PlannedOutput> best;
  std::optional<Problem> refusal;
  for (const Layout* layout : layouts_to_try(request)) {
    try {
      PlannedOutput planned = planner.plan(request.recipe, *layout);
      if (!best || merit(request, planned) > merit(request, *best)) best.emplace(std::move(planned));
      if (merit(request, *best) == 2) break;
    } catch (const Error& error) {
      // That a layout for experts alone does not suit the model says the least.
      if (!refusal && (layout->widest_extent() == Extent::kAll || request.layout != nullptr)) refusal = error.problem();
    }
  }
  if (!best) refuse_layout(refusal.value_or(Problem{}), request, planner.judge());
  if (request.target != nullptr && merit(request, *best) < 0) refuse_target(request, planner.judge());
  if (!best->source->declarations.empty()) {
    best->warnings.emplace_back("the source is already quantized, so its error adds to the errors reported here");
  }
  return *std::move(best);
}

}  // namespace tare
