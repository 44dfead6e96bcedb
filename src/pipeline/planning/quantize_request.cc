#include "pipeline/planning/quantize_request.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <tuple>

#include "base/named.h"
#include "base/strings.h"
#include "formats/ggml.h"
#include "formats/presets.h"
#include "model/family.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/output/output.h"
#include "plan/recipe.h"

namespace tare {
namespace {

// If a recipe has several schemes, --group-size applies only to coarse integers, whose group size is a choice.
void apply_group_size(Recipe& recipe, int64_t size) {
  std::vector<Scheme*> schemes;
  for (Setting* setting : recipe.settings()) {
    if (setting->scheme) schemes.push_back(&*setting->scheme);
    setting->states_group_size = true;
  }
  const auto has_groups = [](const Scheme* scheme) { return is_coarse_integer(scheme->weights); };
  if (std::ranges::any_of(schemes, has_groups)) std::erase_if(schemes, std::not_fn(has_groups));
  for (Scheme* scheme : schemes) set_group_size(*scheme, size, {.place = "--group-size"});
}

std::string what_needs_text(const Setting& setting) {
  if (setting.method != nullptr && setting.method->needs_data()) {
    return fmt::format("the method {} needs", setting.method->name);
  }
  return setting.transforms ? "the transforms need" : "the recipe's steps need";
}

void apply_method(Recipe& recipe, const std::string& name, bool transforms) {
  const Method* method = find_method(name);
  if (method == nullptr && !name.empty() && !names_best(name)) refuse_choice("--method", name, method_names());
  for (Setting* setting : recipe.settings()) {
    if (!name.empty()) {
      *setting = {setting->scheme,      setting->zero_point, method, 0, 0, false, setting->states_group_size,
                  setting->power_of_two};
    }
    setting->transforms = setting->transforms || transforms;
    const bool wants_distillation = ((setting->added | (setting->method != nullptr ? setting->method->steps : 0)) &
                                     ~setting->removed & kDistillation) != 0;
    if (wants_distillation && !setting->resolve(recipe.has_data).has(kDistillation)) {
      throw Error({.file = recipe.file,
                   .place = "distillation",
                   .cause = "it follows the solver, which needs calibration text and is not run here",
                   .remedy = "choose the method distill with all its steps, or leave distillation out"});
    }
    if (recipe.has_data || !setting->resolve(false).needs_data()) continue;
    throw Error({.place = "--calib",
                 .cause = what_needs_text(*setting) + " text to calibrate on",
                 .remedy = fmt::format("leave --calib out, or {}",
                                       transforms ? "leave --transforms out" : "choose --method mse")});
  }
}

// Blackwell's DeepGEMM kernels round tiles a second time unless their scales are powers of two.
void apply_scale_format(Recipe& recipe, const QuantizeOptions& options) {
  const std::string name = lower_case(options.scale_fmt);
  if (!name.empty() && name != "ue8m0" && name != "float")
    refuse_choice("--scale-fmt", options.scale_fmt, "ue8m0, float");
  const Gpu* gpu = find_gpu_option(options.gpu);
  bool has_tiles = false;
  for (Setting* setting : recipe.settings()) {
    if (setting->scheme.value_or(Scheme()).weights.block_rows == 1) continue;
    has_tiles = true;
    if (!name.empty()) setting->power_of_two = name == "ue8m0";
    if (!setting->power_of_two && gpu != nullptr && gpu->is_blackwell()) setting->power_of_two = true;
  }
  if (!name.empty() && !has_tiles)
    refuse_option("--scale-fmt", "only FP8_BLOCK_SCALES has this choice", "leave it out");
}

Recipe recipe_with_budget(const QuantizeOptions& options) {
  const auto require = [](bool holds, const char* option, const char* cause, const char* remedy) {
    if (!holds) refuse_option(option, cause, remedy);
  };
  require(lower_case(options.algo) == "mixed_precision", "--algo", "--formats and --bits are for MIXED_PRECISION",
          "pass --algo MIXED_PRECISION, or leave them out");
  require(options.recipe.empty(), "--recipe", "a recipe has already chosen its formats",
          "leave it out, or --formats and --bits");
  require(!options.formats.empty(), "--formats", "MIXED_PRECISION needs formats to choose among",
          "give some, such as W4A16_AWQ,FP8, or pass --recipe");
  require(options.bits > 0 && options.bits < 1000, "--bits", "MIXED_PRECISION needs a budget",
          "give the nominal bits per weight, such as 5.8");
  require(lower_case(options.calib) != "none", "--calib", "MIXED_PRECISION needs text to measure its formats on",
          "leave --calib out for the built-in text");
  Recipe recipe{.bits = options.bits};
  for (const std::string& name : options.formats) {
    const Scheme* scheme = find_preset(trim(name));
    if (scheme == nullptr && (trim(name).empty() || lower_case(trim(name)) == "none")) continue;
    if (scheme == nullptr) refuse_scheme("--formats", trim(name), "");
    if (std::ranges::count(recipe.choices, *scheme, &Setting::scheme) == 0) recipe.choices.push_back({*scheme});
  }
  if (recipe.choices.empty()) refuse_choice("--formats", "", preset_names());
  std::ranges::sort(recipe.choices, std::greater(), [](const Setting& setting) {
    const Scheme scheme = setting.scheme.value_or(Scheme());
    return std::tuple(scheme.weights.element.bits, scheme.inputs ? scheme.inputs->element.bits : 16, scheme.name);
  });
  recipe.usual = recipe.choices.back();
  return recipe;
}

Recipe recipe_with_size(const QuantizeOptions& options) {
  for (const auto& [name, is_given] :
       {std::pair{"--algo", !options.algo.empty() && lower_case(options.algo) != "mixed_precision"},
        {"--recipe", !options.recipe.empty()},
        {"--bits", options.bits != 0}}) {
    if (is_given) refuse_option(name, "--size chooses each tensor's type", "leave one of them out");
  }
  if (lower_case(options.calib) == "none")
    refuse_option("--calib", "--size needs text to measure its types on", "leave --calib out");
  Recipe recipe{.size = parse_size(options.size, "--size")};
  std::vector<Scheme> types;
  std::ranges::copy_if(ggml_types() | std::views::reverse, std::back_inserter(types),
                       [](const Scheme& type) { return type.weights.rule == ScaleRule::kGgml; });
  std::vector<const Scheme*> named;
  for (const std::string& name : options.formats) {
    if (named.emplace_back(find_named(types, trim(name))) == nullptr)
      refuse_choice("--formats", trim(name), names_of(types));
  }
  for (const Scheme& type : types) {
    if (named.empty() || contains(named, &type)) recipe.choices.push_back({type});
  }
  recipe.usual = recipe.choices.back();
  return recipe;
}

Recipe named_recipe(const QuantizeOptions& options) {
  if (!options.size.empty()) return recipe_with_size(options);
  const bool mixed = lower_case(options.algo) == "mixed_precision";
  const auto names_ggml = [](const std::string& name) { return find_named(ggml_mixes(), trim(name)) != nullptr; };
  if (std::ranges::any_of(options.formats, names_ggml))
    refuse_option("--formats", "GGUF's types are chosen for a size", "give --size, and neither --algo nor --bits");
  if (!options.formats.empty() || options.bits != 0 || (mixed && options.recipe.empty()))
    return recipe_with_budget(options);
  const Engines targets = find_targets(options.target);
  const bool is_gguf =
      find_layout(options.layout) == &gguf_layout() || std::ranges::any_of(targets, &Engine::reads_gguf);
  const Scheme* scheme =
      find_preset(is_gguf && options.algo.empty() && options.recipe.empty() ? "Q4_K_M" : options.algo);
  const bool by_rules = !options.recipe.empty() && (options.algo.empty() || mixed);
  if (scheme == nullptr && !by_rules) refuse_scheme("--algo", options.algo, ", MIXED_PRECISION");
  return options.recipe.empty() ? Recipe{.usual = {*scheme}} : read_recipe(options.recipe, scheme);
}

// Flags override the recipe's file.
Recipe overridden(Recipe recipe, const QuantizeOptions& options) {
  recipe.has_data = lower_case(options.calib) != "none";
  apply_method(recipe, options.method, options.transforms);
  if (options.group_size != 0) apply_group_size(recipe, options.group_size);
  apply_scale_format(recipe, options);
  if (!options.kv_cache.empty()) recipe.cache = find_cache_option(options.kv_cache);
  if (!options.scope.empty()) {
    recipe.extent = find_extent(options.scope);
    if (!recipe.extent) refuse_choice("--scope", options.scope, extent_names());
  }
  for (const std::string& pattern : options.exclude) recipe.exclude.emplace_back(pattern);
  return recipe;
}

// An hf_quant_config.json only suggests its own layout, and gives way to a target.
const Layout* named_layout(const QuantizeOptions& options, const Recipe& recipe) {
  const Layout* layout = recipe.rounds ? nullptr : &plain_layout();
  if (!options.layout.empty()) {
    layout = &require_layout(options.layout);
  } else if (!recipe.layout.empty() && options.target.empty()) {
    layout = find_layout(recipe.layout);
    if (layout == nullptr) {
      throw Error({.file = recipe.file,
                   .place = "layout",
                   .cause = "tare has no such layout",
                   .remedy = "choose one of " + layout_names()});
    }
  }
  if (recipe.rounds || !layout->holds_codes()) return layout;
  throw Error({.file = recipe.file,
               .place = "rounding",
               .cause = "without rounding, the weights stay floats",
               .remedy = "choose the plain layout"});
}

void check_distill_tokens(const QuantizeOptions& options, const Recipe& recipe) {
  require_within("--distill-tokens", options.distill_tokens, 1000, 100'000'000);
  const auto distills = [](const Setting* setting) { return setting->resolve(true).has(kDistillation); };
  if (options.distill_tokens != 0 && std::ranges::none_of(recipe.settings(), distills))
    refuse_option("--distill-tokens", "only distillation reads it", "add --method distill, or leave it out");
}

bool has_layout_for(const Scheme& scheme, const Engines& targets, const Gpu* gpu) {
  return std::ranges::any_of(all_layouts(), [&](const Layout* layout) {
    const std::optional<Scheme> fitted = try_fit(scheme, *layout, DType::kBf16);
    return fitted && layout->holds_codes() && std::ranges::all_of(targets, [&](const Engine* engine) {
             return judge_format(*engine, {.layout = layout, .uses = {{*fitted}}}, gpu).loads();
           });
  });
}

}  // namespace

std::string calibration_file(const std::string& option) {
  return lower_case(option) == "self" || lower_case(option) == "builtin" ? "" : option;
}

QuantizeRequest::QuantizeRequest(const QuantizeOptions& given) : QuantizeRequest(given, named_recipe(given)) {}

QuantizeRequest QuantizeRequest::with(const QuantizeOptions& changed) const {
  const bool is_same = changed.algo == options.algo && changed.recipe == options.recipe && changed.size == options.size;
  return {changed, is_same ? named : named_recipe(changed)};
}

QuantizeRequest::QuantizeRequest(QuantizeOptions given, Recipe named_by_them)
    : options(std::move(given)),
      named(std::move(named_by_them)),
      recipe(overridden(named, options)),
      layout(named_layout(options, recipe)),
      targets(find_targets(options.target.empty() && options.layout.empty() ? recipe.target : options.target)),
      gpu(find_gpu_option(options.gpu)),
      shard_bytes(parse_shard_size(options.shard_size)) {
  check_distill_tokens(options, recipe);
  if (layout != nullptr ? layout->is_gguf() : wants_gguf()) {
    if (lower_case(options.output).ends_with(".gguf"))
      refuse_option("--output", "it names a file, but the output is a folder", "leave .gguf out; tare names the file");
    if (recipe.bits > 0) refuse_option("--bits", "GGUF's types are chosen for a size", "give --size in its place");
    for (Setting* setting : recipe.settings()) {
      if (setting->scheme) setting->scheme->inputs.reset();  // llama.cpp rounds inputs in its own way.
    }
  }
  if (!recipe.has_data) {
    if (recipe.needs_model(false)) {
      recipe.warnings.push_back(
          "no model is run (--calib none), so every input and cache scale is 1, which can ruin the model; " +
          advice_without_calibration());
    }
    return;
  }
  if (lower_case(options.calib) == "self") own_text = OwnTextUse::kAlways;
  if (lower_case(options.calib) == "builtin") own_text = OwnTextUse::kNever;
  text = {.file = calibration_file(options.calib),
          .builtin = BuiltinText::kCalibration,
          .samples = options.calib_samples,
          .default_samples = 128,
          .samples_option = "--calib-samples",
          .length = options.calib_length,
          .length_option = "--calib-length",
          .reading = options.calib_reading,
          .seed = options.common.seed,
          .progress = options.common.progress};
  text->check();
  if (recipe.needs_model(true)) return;
  text.reset();
  if (!options.calib.empty()) {
    recipe.warnings.emplace_back("--calib is not read, since no scale or method here needs data");
  }
}

bool QuantizeRequest::wants_gguf() const {
  const auto names_it = [](const Setting* setting) { return setting->scheme && is_ggml(*setting->scheme); };
  return std::ranges::any_of(recipe.settings(), names_it) || std::ranges::any_of(targets, &Engine::reads_gguf);
}

std::string QuantizeRequest::advice_without_calibration() const {
  std::vector<std::string> changes;
  for (const Setting* setting : recipe.settings()) {
    const Scheme scheme = setting->scheme.value_or(Scheme());
    if (scheme.has_static_inputs()) {
      const Scheme& nearest = uncalibrated_form(scheme);
      const bool needs_int4 = nearest.weights.element == kE2M1 && !has_layout_for(nearest, targets, gpu);
      const std::string name = needs_int4 ? "W4A16_AWQ" : nearest.name;
      add_once(changes, recipe.rules.empty() ? "pass --algo " + name
                                             : fmt::format("put {} for {} in the recipe", name, scheme.name));
    }
    Setting plain = *setting;
    plain.transforms = false;
    if (setting->transforms) add_once(changes, "leave --transforms out");
    if (plain.resolve(false).needs_data()) add_once(changes, "pass --method mse");
  }
  if (!recipe.choices.empty()) changes = {"choose one scheme with --algo"};
  if (recipe.cache != nullptr) add_once(changes, "pass --kv-cache none");
  if (text && !options.calib.empty()) add_once(changes, "leave --calib out");
  return fmt::format("to do without calibration, {}", fmt::join(changes, " and "));
}

void QuantizeRequest::require_runnable(const Field& config) const {
  if (!text || (options.calib.empty() && !recipe.needs_model(false)) || is_known_family(config)) return;
  try {
    require_known_family(config);
    if (config["text_config"]["model_type"].present()) require_known_family(config["text_config"]);
  } catch (const Error& error) {
    Problem problem = error.problem();
    problem.cause += ", so it cannot calibrate this model";
    problem.remedy = fmt::format("{}; {}", advice_without_calibration(), problem.remedy);
    throw Error(problem);
  }
  config["use_bidirectional_attention"].fail("tare cannot calibrate a model that attends in both directions",
                                             advice_without_calibration());
}

void QuantizeRequest::adopt_first_defaults(const Field& config) {
  adds_text = false;
  if (text) text->reading.order = "first";
  own_text = OwnTextUse::kNever;
  recipe.is_first_release = true;
  for (Setting* setting : recipe.settings()) {
    setting->power_of_two = false;
    setting->states_group_size = true;
    setting->transforms = setting->method == nullptr && text && is_known_family(config);
  }
}

void QuantizeRequest::do_without_tokenizer(const Path& folder) {
  if (!text || !text->file.empty()) return;
  if (recipe.needs_model(false) || !options.calib.empty()) {
    throw Error(
        {.file = folder,
         .cause = "it has no tokenizer, so the built-in text cannot calibrate this model",
         .remedy = "add the tokenizer, or give --calib a file of input_ids; or, " + advice_without_calibration()});
  }
  text.reset();
  recipe.has_data = false;
  recipe.warnings.emplace_back(
      "rounded without calibration, since the model has no tokenizer; --calib takes token ids");
}

}  // namespace tare
