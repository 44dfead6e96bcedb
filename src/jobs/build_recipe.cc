#include "jobs/build_recipe.h"

#include <algorithm>
#include <array>

#include "base/named.h"
#include "graph/onnx/local_paths.h"
#include "pipeline/options/option_checks.h"

namespace tare {
namespace {

struct NamedRule {
  std::string_view name;
  RangeRule rule;
};
struct NamedStep {
  std::string_view name;
  bool GraphRecipe::* taken;
};
struct NamedMethod {
  std::string_view name;
  std::string_view steps;
  enum class Ranges : uint8_t { kAsConfigured, kByMse, kByTrial } ranges = Ranges::kAsConfigured;
};

constexpr auto kRules = std::to_array<NamedRule>({{"MinMax", RangeRule::kMinMax},
                                                  {"Percentile", RangeRule::kPercentile},
                                                  {"MSE", RangeRule::kMse},
                                                  {"KL", RangeRule::kKl}});
constexpr auto kSteps = std::to_array<NamedStep>({{"weight_scales", &GraphRecipe::weight_scales},
                                                  {"smoothing", &GraphRecipe::smoothing},
                                                  {"residual_smoothing", &GraphRecipe::residual_smoothing},
                                                  {"equalization", &GraphRecipe::equalization},
                                                  {"solver", &GraphRecipe::solver},
                                                  {"bias_correction", &GraphRecipe::bias_correction}});
constexpr auto kMethods = std::to_array<NamedMethod>(
    {{"max", ""},
     {"mse", "weight_scales", NamedMethod::Ranges::kByMse},
     {"smoothquant", "smoothing"},
     {"gptq", "weight_scales solver bias_correction"},
     {"best", "weight_scales smoothing residual_smoothing solver bias_correction", NamedMethod::Ranges::kByTrial}});

void take(GraphRecipe& recipe, std::string_view name) {
  const NamedStep* step = find_named(kSteps, name);
  if (step == nullptr) refuse_choice("--steps", name, names_of(kSteps));
  recipe.*step->taken = true;
}

bool widens_all(const Field& rule) {
  const std::vector<Field> starts = items_of(rule["start_tensor_names"]);
  const ElementType type = type_named(rule["data_type"]);
  return starts.size() == 1 && starts[0].string() == kEveryTensor &&
         (type == ElementType::kU16 || type == ElementType::kS16);
}

}  // namespace

GraphRecipe build_recipe(const BuildOptions& options, const BuildConfig& config) {
  const auto is_on = [&](std::string_view key) { return config.quant(key).boolean_or(false); };
  const NamedMethod* method = find_named(kMethods, options.method.empty() ? "max" : options.method);
  if (method == nullptr) refuse_choice("--method", options.method, names_of(kMethods));
  if (!(options.target_cosine >= 0 && options.target_cosine < 1)) {
    throw Error({.place = "--target-cosine", .cause = "it is not between 0 and 1", .remedy = "give one such as 0.999"});
  }
  GraphRecipe recipe{.ranges = find_named(kRules, config.quant("calibration_method").string_or("MinMax"))->rule,
                     .weight_scales = is_on("enable_easy_quant"),
                     .smoothing = is_on("enable_smooth_quant"),
                     .solver = is_on("enable_adaround") || is_on("enable_brecq") || is_on("enable_lsq"),
                     .target_cosine = options.target_cosine};
  // Beside activations of 16 bits, the rounding of the weights is nearly all of the error.
  recipe.solver |= options.method.empty() && (is_on("highest_mix_precision") ||
                                              std::ranges::any_of(items_of(config.quant("layer_configs")), widens_all));
  recipe.bias_correction = recipe.solver;
  const Field strength = config.quant("smooth_quant_strength");
  if (strength.present() || recipe.smoothing) recipe.smoothing_strength = strength.number_or(0.6);
  const auto sets_rule = [](const std::string& setting) { return setting.starts_with("quant.calibration_method="); };
  if (std::ranges::none_of(options.settings, sets_rule)) {
    if (recipe.weight_scales || method->ranges == NamedMethod::Ranges::kByMse) recipe.ranges = RangeRule::kMse;
    if (method->ranges == NamedMethod::Ranges::kByTrial) recipe.ranges.reset();
  }
  for (const std::string_view step : split(method->steps, ' ')) {
    if (!step.empty()) take(recipe, step);
  }
  for (const std::string& step : options.steps) take(recipe, step);
  return recipe;
}

std::vector<std::string> step_names(const GraphRecipe& recipe) {
  std::vector<std::string> names;
  for (const NamedStep& step : kSteps) {
    if (recipe.*step.taken) names.emplace_back(step.name);
  }
  return names;
}

std::string_view rule_name(RangeRule rule) { return std::ranges::find(kRules, rule, &NamedRule::rule)->name; }

std::vector<std::string> all_settings(const BuildOptions& options) {
  std::vector<std::string> settings = options.settings;
  for (const auto& [field, value] : {std::pair("input=", options.input),
                                     {"output_dir=", options.output_dir},
                                     {"output_name=", options.output_name}}) {
    if (!value.empty()) settings.push_back(field + value);
  }
  return settings;
}

BuildOptions without_folders(BuildOptions options) {
  for (std::string* path : {&options.config, &options.input, &options.output_dir}) *path = last_component(*path);
  for (std::string& setting : options.settings) {
    const std::string field = setting.substr(0, setting.find('=') + 1);
    if (field != "input=" && !field.ends_with("_dir=")) continue;
    setting.replace(field.size(), std::string::npos, last_component(setting.substr(field.size())));
  }
  return options;
}

std::string build_method_names() { return names_of(kMethods); }
std::string build_step_names() { return names_of(kSteps); }

}  // namespace tare
