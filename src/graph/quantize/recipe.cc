#include "graph/quantize/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/named.h"
#include "base/option_errors.h"
#include "base/strings.h"
#include "io/local_paths.h"

namespace tare {
namespace {

struct NamedRule {
  std::string_view name;
  RangeRule rule;
};

constexpr auto kRangeRules = std::to_array<NamedRule>({{"MinMax", RangeRule::kMinMax},
                                                       {"Percentile", RangeRule::kPercentile},
                                                       {"MSE", RangeRule::kMse},
                                                       {"KL", RangeRule::kKl}});
// This is the order in which they run.
constexpr std::array kStepOrder{kWeightScales, kSmoothing, kResidualSmoothing, kEqualization, kSolver, kBiasCorrection};
// These change no operator and no type.
constexpr MethodSteps kUsualSteps = kWeightScales | kSmoothing | kSolver | kBiasCorrection;

Method method_named(const std::string& name) {
  if (names_best(name)) {
    const Scheme scheme{.weights = kInt8Rows, .inputs = Format{.element = kInt8}};
    Method best = with_transforms(best_method(scheme, true), scheme);
    best.steps |= kResidualSmoothing;
    return best;
  }
  const Method* method = find_method(name);
  if (method == nullptr || !method->serves_graphs()) refuse_choice("--method", name, method_names(true));
  return *method;
}

MethodSteps steps_asked_by(const Method& method, const std::vector<std::string>& more, const BuildConfig& config) {
  const auto is_on = [&](std::string_view key) { return config.quant(key).boolean_or(false); };
  MethodSteps steps = method.steps & kGraphSteps;
  if (method.searches || is_on("enable_easy_quant")) steps |= kWeightScales;
  if (is_on("enable_smooth_quant")) steps |= kSmoothing;
  if (method.has(kSolver) || is_on("enable_adaround") || is_on("enable_brecq") || is_on("enable_lsq"))
    steps |= kSolver | kBiasCorrection;
  for (const std::string& name : more) {
    if (find_step(name, kGraphSteps) == 0) refuse_choice("--steps", name, build_step_names());
    steps |= find_step(name, kGraphSteps);
  }
  return steps;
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
  const Method method = method_named(options.method.empty() ? "max" : options.method);
  if (!(options.target_cosine >= 0 && options.target_cosine < 1)) {
    refuse_option("--target-cosine", "it is not between 0 and 1", "give one such as 0.999");
  }
  const Field rule = config.quant("calibration_method");
  GraphRecipe recipe{.ranges = find_named(kRangeRules, rule.string_or("MinMax"))->rule,
                     .steps = steps_asked_by(method, options.steps, config),
                     .target_cosine = options.target_cosine};
  const Field strength = config.quant("smooth_quant_strength");
  if (recipe.has(kSmoothing) && (strength.present() || config.quant("enable_smooth_quant").boolean_or(false)))
    recipe.smoothing_strength = strength.number_or(0.6);
  if (options.method.empty()) {
    recipe.unasked = kUsualSteps & ~recipe.steps;
    recipe.steps |= kUsualSteps;
    // At 16 bits no clipping gains anything.
    if (!rule.present() && !config.quant("highest_mix_precision").boolean_or(false) &&
        std::ranges::none_of(items_of(config.quant("layer_configs")), makes_all_16_bit))
      recipe.ranges.reset();
  }
  // A method's choice of ranges replaces the config file's, but not one that the command line gives.
  const auto sets_rule = [](const std::string& setting) { return setting.starts_with("quant.calibration_method="); };
  if (std::ranges::none_of(options.settings, sets_rule)) {
    if (config.quant("enable_easy_quant").boolean_or(false) || (method.searches && !method.needs_data()))
      recipe.ranges = RangeRule::kMse;
    if (names_best(method.name)) recipe.ranges.reset();
  }
  return recipe;
}

void note_unused_fields(BuildConfig& config, const GraphRecipe& recipe) {
  if (const int64_t level = config.compiler("check").integer_or(0); level == 1 || level == 2)
    config.note("compiler.check", "outputs may lie 1.5 times as far from the source as the simulation's do");
  if (config.quant("smooth_quant_strength").present() && !recipe.smoothing_strength)
    config.note("quant.smooth_quant_strength", "enable_smooth_quant is off");
  for (const Field& entry : items_of(config.quant("input_configs"))) {
    for (const std::string key : {"calibration_mean", "calibration_std"}) {
      if (items_of(entry[key]).empty() || entry["calibration_format"].string_or("Image") == "Image") continue;
      config.note("quant.input_configs." + key, "only pictures are normalized, but an input processor inherits it");
    }
  }
}

std::vector<std::string> step_names(const GraphRecipe& recipe) {
  std::vector<std::string> names;
  for (const MethodSteps step : kStepOrder) append(names, step_names(recipe.steps & step));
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

std::string build_step_names() { return comma_list(step_names(GraphRecipe{.steps = kGraphSteps})); }

}  // namespace tare
