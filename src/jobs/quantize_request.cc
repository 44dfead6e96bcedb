#include "jobs/quantize_request.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "jobs/output.h"
#include "plan/recipe_file.h"

namespace tare {
namespace {

std::vector<Setting*> settings_of(Recipe& recipe) {
  std::vector<Setting*> settings{&recipe.usual};
  for (Rule& rule : recipe.rules) settings.push_back(&rule.setting);
  std::erase_if(settings, [](const Setting* setting) { return !setting->scheme; });
  return settings;
}

// Among several schemes it is meant for those that have groups to choose.
void apply_group_size(Recipe& recipe, int64_t size) {
  std::vector<Scheme*> schemes;
  for (Setting* setting : settings_of(recipe)) {
    if (setting->scheme) schemes.push_back(&*setting->scheme);
  }
  const auto has_groups = [](const Scheme* scheme) { return scheme->weights.element == kInt4; };
  if (std::ranges::any_of(schemes, has_groups)) std::erase_if(schemes, std::not_fn(has_groups));
  for (Scheme* scheme : schemes) set_group_size(*scheme, size, {.place = "--group-size"});
}

void apply_method(Recipe& recipe, const std::string& name) {
  const Method* method = find_method(name);
  if (method == nullptr && !name.empty() && lower_case(name) != "best") refuse_choice("--method", name, method_names());
  for (Setting* setting : settings_of(recipe)) {
    if (!name.empty()) setting->method = method;
    if (recipe.has_data || !recipe.method_of(*setting).needs_data()) continue;
    throw Error({.place = "--calib",
                 .cause = fmt::format("the method {} needs text to calibrate on", setting->method->name),
                 .remedy = "leave --calib out for the built-in text, or choose --method mse"});
  }
}

// Flags override the file.
Recipe recipe_of(const QuantizeOptions& options) {
  const Scheme* scheme = find_scheme(options.algo);
  const bool by_rules =
      !options.recipe.empty() && (options.algo.empty() || lower_case(options.algo) == "mixed_precision");
  if (scheme == nullptr && !by_rules) refuse_choice("--algo", options.algo, scheme_names());
  Recipe recipe = options.recipe.empty() ? Recipe{.usual = {*scheme}} : read_recipe(options.recipe, scheme);
  recipe.has_data = lower_case(options.calib) != "none";
  apply_method(recipe, options.method);
  if (options.group_size != 0) apply_group_size(recipe, options.group_size);
  if (!options.kv_cache.empty()) {
    recipe.cache = find_cache_scheme(options.kv_cache);
    if (recipe.cache == nullptr && lower_case(options.kv_cache) != "none") {
      refuse_choice("--kv-cache", options.kv_cache, cache_scheme_names() + ", none");
    }
  }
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
  if (recipe.rounds || layout == &plain_layout()) return layout;
  throw Error({.file = recipe.file,
               .place = "rounding",
               .cause = "without rounding, the weights stay floats",
               .remedy = "choose the plain layout"});
}

}  // namespace

QuantizeRequest::QuantizeRequest(const QuantizeOptions& options)
    : recipe(recipe_of(options)),
      layout(named_layout(options, recipe)),
      target(find_target(options.target)),
      shard_bytes(parse_shard_size(options.shard_size)) {
  if (!recipe.has_data) {
    if (recipe.needs_model()) {
      recipe.warnings.emplace_back("no model is run (--calib none), so every input and cache scale is 1");
    }
    return;
  }
  text = {.file = options.calib,
          .builtin = BuiltinText::kCalibration,
          .samples = options.calib_samples,
          .default_samples = 128,
          .samples_option = "--calib-samples",
          .length = options.calib_length,
          .length_option = "--calib-length"};
  text->check();
  if (recipe.needs_model()) return;
  text.reset();
  if (!options.calib.empty()) {
    recipe.warnings.emplace_back("--calib is not read, since no scale or method here needs data");
  }
}

}  // namespace tare
