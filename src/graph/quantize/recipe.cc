#include "graph/quantize/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/named.h"
#include "base/option_errors.h"
#include "io/local_paths.h"
#include "methods/method.h"

namespace tare {
namespace {

struct NamedRule {
  std::string_view name;
  RangeRule rule;
};
struct GraphStep {
  std::string name;
  bool GraphRecipe::* enabled;
};
struct GraphMethod {
  std::string_view name;
  std::string_view steps;
  enum class Ranges : uint8_t { kAsConfigured, kByMse, kByTrial } ranges = Ranges::kAsConfigured;
};

constexpr auto kRangeRules = std::to_array<NamedRule>({{"MinMax", RangeRule::kMinMax},
                                                       {"Percentile", RangeRule::kPercentile},
                                                       {"MSE", RangeRule::kMse},
                                                       {"KL", RangeRule::kKl}});
// A step that checkpoints have too takes its name from theirs.
const auto kGraphSteps = std::to_array<GraphStep>({{"weight_scales", &GraphRecipe::weight_scales},
                                                   {step_names(kSmoothing)[0], &GraphRecipe::smoothing},
                                                   {"residual_smoothing", &GraphRecipe::residual_smoothing},
                                                   {"equalization", &GraphRecipe::equalization},
                                                   {step_names(kSolver)[0], &GraphRecipe::solver},
                                                   {"bias_correction", &GraphRecipe::bias_correction}});
constexpr auto kGraphMethods = std::to_array<GraphMethod>(
    {{"max", ""},
     {"mse", "weight_scales", GraphMethod::Ranges::kByMse},
     {"smoothquant", "smoothing"},
     {"gptq", "weight_scales solver bias_correction"},
     {"best", "weight_scales smoothing residual_smoothing solver bias_correction", GraphMethod::Ranges::kByTrial}});

void enable_step(GraphRecipe& recipe, std::string_view name) {
  const GraphStep* step = find_named(kGraphSteps, name);
  if (step == nullptr) refuse_choice("--steps", name, names_of(kGraphSteps));
  recipe.*step->enabled = true;
}

bool makes_all_16_bit(const Field& rule) {
  const std::vector<Field> starts = items_of(rule["start_tensor_names"]);
  const ElementType type = type_named(rule["data_type"]);
  return starts.size() == 1 && starts[0].string() == kEveryTensor &&
         (type == ElementType::kU16 || type == ElementType::kS16);
}

}  // namespace

BuildConfig build_config(const BuildOptions& options) {
  if (options.config.empty()) refuse_option("--config", "it is required", "name a Pulsar2 config");
  BuildConfig config = read_build_config(options.config, all_settings(options));
  for (const std::string key : {"input", "output_dir"}) {
    if (config.root[key].string_or("").empty()) config.root[key].fail("it is missing", fmt::format("give --{}", key));
  }
  if (!config.root["model_type"].string_or("ONNX").ends_with("ONNX")) {
    config.root["model_type"].fail("that is a format of Axera's own", "give the ONNX model that it was made from");
  }
  return config;
}

GraphRecipe build_recipe(const BuildOptions& options, const BuildConfig& config) {
  const auto is_on = [&](std::string_view key) { return config.quant(key).boolean_or(false); };
  const GraphMethod* method = find_named(kGraphMethods, options.method.empty() ? "max" : options.method);
  if (method == nullptr) refuse_choice("--method", options.method, names_of(kGraphMethods));
  if (!(options.target_cosine >= 0 && options.target_cosine < 1)) {
    refuse_option("--target-cosine", "it is not between 0 and 1", "give one such as 0.999");
  }
  GraphRecipe recipe{.ranges = find_named(kRangeRules, config.quant("calibration_method").string_or("MinMax"))->rule,
                     .weight_scales = is_on("enable_easy_quant"),
                     .smoothing = is_on("enable_smooth_quant"),
                     .solver = is_on("enable_adaround") || is_on("enable_brecq") || is_on("enable_lsq"),
                     .target_cosine = options.target_cosine};
  // With 16-bit activations nearly all of the error comes from the weights, so GPTQ is on by default.
  recipe.solver |=
      options.method.empty() && (is_on("highest_mix_precision") ||
                                 std::ranges::any_of(items_of(config.quant("layer_configs")), makes_all_16_bit));
  recipe.bias_correction = recipe.solver;
  const Field strength = config.quant("smooth_quant_strength");
  if (strength.present() || recipe.smoothing) recipe.smoothing_strength = strength.number_or(0.6);
  // A method's choice of ranges replaces the config file's, but not one that the command line gives.
  const auto sets_rule = [](const std::string& setting) { return setting.starts_with("quant.calibration_method="); };
  if (std::ranges::none_of(options.settings, sets_rule)) {
    if (recipe.weight_scales || method->ranges == GraphMethod::Ranges::kByMse) recipe.ranges = RangeRule::kMse;
    if (method->ranges == GraphMethod::Ranges::kByTrial) recipe.ranges.reset();
  }
  for (const std::string_view step : split(method->steps, ' ')) {
    if (!step.empty()) enable_step(recipe, step);
  }
  for (const std::string& step : options.steps) enable_step(recipe, step);
  return recipe;
}

void note_unused_fields(BuildConfig& config, const GraphRecipe& recipe) {
  if (const int64_t level = config.compiler("check").integer_or(0); level == 1 || level == 2)
    config.note("compiler.check", "outputs may lie 1.5 times as far from the source as the simulation's do");
  if (config.quant("smooth_quant_strength").present() && !recipe.smoothing)
    config.note("quant.smooth_quant_strength", "smoothing is off");
  for (const Field& entry : items_of(config.quant("input_configs"))) {
    for (const std::string key : {"calibration_mean", "calibration_std"}) {
      if (items_of(entry[key]).empty() || entry["calibration_format"].string_or("Image") == "Image") continue;
      config.note("quant.input_configs." + key, "only pictures are normalized, but an input processor inherits it");
    }
  }
}

std::vector<std::string> step_names(const GraphRecipe& recipe) {
  std::vector<std::string> names;
  for (const GraphStep& step : kGraphSteps) {
    if (recipe.*step.enabled) names.emplace_back(step.name);
  }
  return names;
}

std::string_view rule_name(RangeRule rule) { return std::ranges::find(kRangeRules, rule, &NamedRule::rule)->name; }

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

std::string build_method_names() { return names_of(kGraphMethods); }
std::string build_step_names() { return names_of(kGraphSteps); }

}  // namespace tare
