// Reads recipes: tare's own YAML, and ModelOpt's configs.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/strings.h"
#include "formats/presets.h"
#include "io/fingerprint.h"
#include "io/pasted_json.h"
#include "io/text_file.h"
#include "io/yaml.h"
#include "plan/quant_config.h"
#include "plan/recipe.h"

namespace tare {
namespace {

constexpr int64_t kMaxRecipeBytes = 16 * kMiB;
constexpr size_t kMaxPatterns = 100'000;
constexpr int64_t kRecipeVersion = 1;

// Meta's recipe for Llama 3 quantizes only the MLPs of the inner layers.
constexpr const char* kMetaRecipe = R"(
quant_algo: FP8_PER_CHANNEL_PER_TOKEN
scope: mlp
exclude_layers: [0, -1]
)";

constexpr auto kSettingKeys = std::to_array<std::string_view>(
    {"quant_algo", "group_size", "has_zero_point", "method", "transforms", "steps", "scale_fmt"});
constexpr auto kRecipeKeys =
    std::to_array<std::string_view>({"kv_cache_quant_algo", "exclude_modules", "exclude_layers", "rules",
                                     "quantized_layers", "scope", "layout", "target", "rounding", "recipe_version"});
// ModelOpt writes these too.
constexpr auto kForeignKeys = std::to_array<std::string_view>(
    {"pre_quant_scale", "ignore", "kv_cache_scheme", "config_groups", "producer", "quant_method", "quant_library"});

// A misspelt list of exclusions would otherwise quantize what it names.
void require_known_keys(const Field& entry, std::span<const std::string_view> own_keys) {
  std::vector<std::string> known(kSettingKeys.begin(), kSettingKeys.end());
  append(known, own_keys);
  for (const auto& [key, value] : entry.members()) {
    if (contains(known, key) || contains(kForeignKeys, key) || !value.present()) continue;
    if (key.ends_with("_stage") || key.ends_with("_modifiers")) {
      value.fail("this is a recipe of llm-compressor's, which tare does not read",
                 "give its scheme as --algo and its ignore list as --exclude; docs/llm-compressor.md has the rest");
    }
    value.fail("tare does not know this setting", "remove it, or correct it to one of " + comma_list(known));
  }
}

// Reads the method and its steps into a setting that has no scheme yet.
Setting read_method(const Field& entry, const Setting& inherited, Recipe& recipe) {
  Setting setting{.method = inherited.method, .added = inherited.added, .removed = inherited.removed};
  if (const Field name = entry["method"]; name.present()) {
    setting = {.method = find_method(name.string())};
    if (setting.method == nullptr && !names_best(name.string())) name.fail_type("one of " + method_names());
  }
  setting.transforms = entry["transforms"].boolean_or(inherited.transforms);
  setting.power_of_two = inherited.power_of_two;
  if (const Field scales = entry["scale_fmt"]; scales.present()) {
    const std::string name = lower_case(scales.string());
    if (name != "ue8m0" && name != "float") scales.fail_type("ue8m0 or float");
    setting.power_of_two = name == "ue8m0";
  }
  if (!entry["steps"].present()) return setting;
  for (const auto& [name, wanted] : entry["steps"].members()) {
    // Version 1 of the format has this name.
    if (lower_case(name) == "channel_order") {
      if (wanted.boolean()) recipe.warnings.emplace_back("the step channel_order is left out, since it gains nothing");
      continue;
    }
    const MethodSteps step = find_step(name);
    if (step == 0) wanted.fail("tare does not know this step", "correct it to one of " + comma_list(step_names()));
    (wanted.boolean() ? setting.added : setting.removed) |= step;
    (wanted.boolean() ? setting.removed : setting.added) &= ~step;
  }
  return setting;
}

// An entry without a quant_algo changes the scheme that it inherits.
Setting read_setting(const Field& entry, const Setting& inherited, Recipe& recipe) {
  const bool inherits = inherited.scheme && !entry["quant_algo"].exists();
  Setting setting = read_method(entry, inherited, recipe);
  setting.scheme = inherits ? inherited.scheme : read_scheme(entry, true);
  if (inherits) setting.zero_point = inherited.zero_point;
  if (!setting.scheme) return setting;
  setting.states_group_size = entry["group_size"].present() || (inherits && inherited.states_group_size);
  Scheme& scheme = *setting.scheme;
  // A checkpoint's W8A16 has whole rows whatever its config says, but a recipe may ask for groups.
  if (const Field size = entry["group_size"]; size.present() && (inherits || scheme.name == "W8A16")) {
    set_group_size(scheme, size.integer(), {.file = entry.file(), .place = "group_size"});
  }
  if (const Field zero_point = entry["has_zero_point"]; zero_point.present()) {
    setting.zero_point = zero_point.boolean();
    if (zero_point.boolean() && !scheme.weights.element.integer) {
      zero_point.fail(scheme.name + " has no zero point", "set it to false");
    }
  }
  if (entry["pre_quant_scale"].boolean_or(false) && scheme.smoothing == Smoothing::kNone) {
    recipe.warnings.push_back(
        fmt::format("{}: pre_quant_scale is ignored, since it means nothing beside {}", recipe.file, scheme.name));
  }
  return setting;
}

// The file's group size and zero point carry over to the overriding scheme, if both have the same integer weights.
Setting override_scheme(const Field& entry, const Scheme& scheme, Recipe& recipe) {
  Setting replacement = recipe.usual;
  replacement.scheme = scheme;
  const Scheme* own = find_preset(entry["quant_algo"].string_or(scheme.name));
  if (own == nullptr || own->weights.element != scheme.weights.element || !scheme.weights.element.integer) {
    return replacement;
  }
  Json rest = entry.json();
  rest.erase("quant_algo");
  rest.erase("pre_quant_scale");
  return read_setting(Field(std::move(rest), entry.file()), replacement, recipe);
}

std::vector<Pattern> read_patterns(const Field& field) {
  const std::vector<std::string> texts = read_names(field);
  if (texts.size() > kMaxPatterns) {
    field.fail(fmt::format("it has more than the limit of {} patterns", kMaxPatterns), "use wildcards");
  }
  try {
    return {texts.begin(), texts.end()};
  } catch (const Error& error) {
    field.fail(fmt::format("{}: {}", error.problem().place, error.problem().cause), error.problem().remedy);
  }
}

void read_rules(const Field& entry, Recipe& recipe) {
  constexpr auto kRuleKeys = std::to_array<std::string_view>({"match"});
  if (const Field layers = entry["quantized_layers"]; layers.present()) {
    for (const auto& [name, layer] : layers.members()) {
      require_known_keys(layer, {});
      recipe.rules.push_back({{Pattern(name)}, read_setting(layer, recipe.usual, recipe)});
    }
  }
  if (const Field rules = entry["rules"]; rules.present()) {
    for (const Field& rule : rules.items()) {
      require_known_keys(rule, kRuleKeys);
      if (!rule["match"].present()) rule["match"].fail_type("a pattern, or a list of them");
      if (rule["quant_algo"].exists() && !rule["quant_algo"].present()) {
        rule["quant_algo"].fail_type("a scheme, or none");
      }
      recipe.rules.push_back({read_patterns(rule["match"]), read_setting(rule, recipe.usual, recipe)});
    }
  }
  if (recipe.rules.size() > kMaxPatterns) {
    entry.fail(fmt::format("it has more than the limit of {} rules", kMaxPatterns), "use wildcards");
  }
}

void read_reach(const Field& entry, Recipe& recipe) {
  for (const char* key : {"exclude_modules", "ignore"}) append(recipe.listed_exclude, read_patterns(entry[key]));
  if (entry["exclude_layers"].present())
    recipe.excluded_layers = mapped(entry["exclude_layers"].items(), &Field::integer);
  if (const Field scope = entry["scope"]; scope.present()) {
    recipe.extent = find_extent(scope.string());
    if (!recipe.extent) scope.fail_type("one of " + extent_names());
  }
}

Recipe recipe_from(const Field& root, const Scheme* scheme, const std::string& usual_layout) {
  const Field entry = root["quantization"].or_else(root["quantization_config"]).or_else(root);
  if (const Field version = entry["recipe_version"]; version.integer_or(kRecipeVersion) != kRecipeVersion) {
    version.fail(fmt::format("this tare reads version {}", kRecipeVersion), "use a later release of tare");
  }
  if (const Field method = entry["quant_method"]; !lower_case(method.string_or("modelopt")).starts_with("modelopt")) {
    method.fail("only ModelOpt's configs serve as recipes", "give its scheme with --algo; `tare inspect` names it");
  }
  require_known_keys(entry, kRecipeKeys);
  if (root["quantization"].present()) {
    for (const auto& [key, value] : root.members()) {
      if (key != "quantization" && key != "producer") {
        value.fail("tare would not read it here", "move it into \"quantization\", or remove it");
      }
    }
  }
  Recipe recipe{.cache = read_cache_scheme(entry),
                .rounds = entry["rounding"].boolean_or(true),
                .layout = entry["layout"].string_or(usual_layout),
                .target = comma_list(read_names(entry["target"])),
                .file = root.file()};
  recipe.usual = read_method(entry, {}, recipe);
  const bool only_rules = is_mixed(entry) || (!entry["quant_algo"].exists() && entry["rules"].present());
  if (scheme != nullptr) {
    recipe.usual = override_scheme(entry, *scheme, recipe);
  } else if (!only_rules) {
    recipe.usual = read_setting(entry, {}, recipe);
  }
  read_rules(entry, recipe);
  if (!recipe.usual.scheme && recipe.rules.empty()) {
    entry["quant_algo"].fail("it names no format for weights", "name one, or pass --algo");
  }
  read_reach(entry, recipe);
  return recipe;
}

}  // namespace

bool is_yaml_recipe(std::string_view text) {
  return std::ranges::any_of(lines_of(text), [](std::string_view line) {
    const std::string_view key = trim(line.substr(0, line.find(':')));
    return key.size() < trim(line).size() && (contains(kSettingKeys, key) || contains(kRecipeKeys, key));
  });
}

Recipe parse_recipe(const std::string& text, const std::string& name) {
  return recipe_from(parse_yaml(text, name), nullptr, "");
}

Recipe read_recipe(const std::string& name, const Scheme* scheme) {
  if (lower_case(name) == "meta_recipe" && !path_exists(name)) {
    Recipe recipe = recipe_from(parse_yaml(kMetaRecipe, name), scheme, "");
    recipe.fingerprint = "meta_recipe";
    return recipe;
  }
  const std::string text = read_pasted_text(name, kMaxRecipeBytes);
  const bool is_yaml = is_yaml_recipe(text) || name.ends_with(".yaml") || name.ends_with(".yml");
  Recipe recipe = is_yaml ? recipe_from(parse_yaml(without_fences(text), name), scheme, "")
                          : recipe_from(parse_pasted_json(text, name), scheme, "modelopt");
  Fingerprint fingerprint;
  fingerprint.add(text);
  recipe.fingerprint = fingerprint.hex();
  return recipe;
}

}  // namespace tare
