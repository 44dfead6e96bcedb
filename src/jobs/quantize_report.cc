#include "jobs/quantize_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/strings.h"
#include "jobs/summary.h"
#include "layouts/modelopt/modelopt.h"
#include "plan/parallelism.h"

namespace tare {
namespace {

struct BitsPerWeight {
  double overall = 0;
  double quantized = 0;  // With every scale.
};

BitsPerWeight bits_per_weight(const PlannedOutput& planned) {
  const auto bytes = static_cast<double>(planned.total_bytes());
  double weights = 0;
  double quantized_weights = 0;
  double kept_bytes = 0;
  for (const Decision& decision : planned.plan.decisions) {
    const auto count = static_cast<double>(element_count(decision.tensor.shape));
    weights += count;
    if (decision.scheme != nullptr) {
      quantized_weights += count;
    } else {
      kept_bytes += static_cast<double>(decision.tensor.bytes());
    }
  }
  return {8 * bytes / weights, 8 * (bytes - kept_bytes) / quantized_weights};
}

std::vector<std::string> engines_of(const PlannedOutput& planned) {
  std::vector<std::string> engines = planned.layout.engines(planned.plan);
  std::erase_if(engines,
                [&](const std::string& name) { return std::ranges::count(planned.source.model.engines, name) == 0; });
  return engines;
}

Json calibration_json(const std::optional<Windows>& windows) {
  if (!windows) return Json::Object{{"source", Json()}, {"samples", 0}, {"tokens", 0}};
  return Json::Object{{"source", windows->source}, {"samples", windows->windows.size()}, {"tokens", windows->tokens()}};
}

Json to_json(const QuantizeOutcome& outcome, const std::vector<std::string>& warnings) {
  Json::Object errors;
  for (const LayerError& layer : outcome.errors) errors.emplace_back(layer.module, layer.relative);
  Json::Object expert_tokens;
  for (const ExpertTokens& layer : outcome.expert_tokens) expert_tokens.emplace_back(layer.module, layer.tokens);
  Json json = plan_json(outcome.planned);
  json.set("output", outcome.output);
  json.set("calibration", calibration_json(outcome.calibration));
  json.set("weight_errors", std::move(errors));
  json.set("expert_tokens", std::move(expert_tokens));
  json.set("copied_files", outcome.copied_files);
  json.set("skipped_files", outcome.skipped_files);
  json.set("warnings", warnings);
  return json;
}

std::string worst_layers(std::vector<LayerError> errors) {
  constexpr size_t kShown = 3;
  std::ranges::stable_sort(errors, std::greater(), &LayerError::relative);
  std::string lines;
  for (size_t i = 0; i < std::min(kShown, errors.size()); ++i) {
    lines += summary_line(i == 0 ? "worst layers" : "",
                          fmt::format("{:.1f}% weight error in {}", 100 * errors[i].relative, errors[i].module));
  }
  return lines;
}

std::string expert_coverage(const std::vector<ExpertTokens>& layers) {
  std::vector<int64_t> all;
  for (const ExpertTokens& layer : layers) all.insert(all.end(), layer.tokens.begin(), layer.tokens.end());
  if (all.empty()) return "";
  std::ranges::sort(all);
  return summary_line("experts",
                      fmt::format("{} to {} tokens each, median {}", all.front(), all.back(), all[all.size() / 2]));
}

std::vector<std::string> unreached_experts(const std::vector<ExpertTokens>& layers) {
  std::vector<std::string> names;
  for (const ExpertTokens& layer : layers) {
    for (size_t expert = 0; expert < layer.tokens.size(); ++expert) {
      if (layer.tokens[expert] == 0) names.push_back(fmt::format("{}.{}", layer.module, expert));
    }
  }
  return names;
}

std::string to_summary(const QuantizeOutcome& outcome) {
  std::string text = fmt::format("Wrote {}\n", printable(outcome.output)) + plan_summary(outcome.planned);
  text += worst_layers(outcome.errors);
  text += summary_line("calibration", outcome.calibration ? describe(*outcome.calibration) : "none");
  text += expert_coverage(outcome.expert_tokens);
  if (!outcome.skipped_files.empty()) text += summary_line("not copied", some_of(outcome.skipped_files));
  return text + engine_summary(outcome.planned);
}

}  // namespace

Json plan_json(const PlannedOutput& planned) {
  const Checkpoint& source = planned.source;
  return Json::Object{{"report_version", kReportVersion},
                      {"layout", planned.layout.name()},
                      {"quantization", modelopt::quantization(planned.plan)},
                      {"method", planned.plan.recipe.method->name},
                      {"source_size", source.stored_bytes > 0 ? Json(source.stored_bytes) : Json()},
                      {"total_size", planned.total_bytes()},
                      {"bits_per_weight", bits_per_weight(planned).overall},
                      {"engines", engines_of(planned)},
                      {"tensor_parallel_sizes", tensor_parallel_sizes(planned.plan, source.inventory)},
                      {"dropped_tensors", planned.plan.dropped}};
}

std::string plan_summary(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  const Recipe& recipe = plan.recipe;
  const std::string cache = recipe.cache != nullptr ? fmt::format(", {} KV cache", recipe.cache->name) : "";
  const int64_t before = planned.source.stored_bytes;
  const BitsPerWeight bits = bits_per_weight(planned);
  std::string text = summary_line("format", fmt::format("{}{}, method {}, {} layout", recipe.scheme->name, cache,
                                                        recipe.method->name, planned.layout.name()));
  text += summary_line("size", (before > 0 ? format_size(before) + " -> " : "") + format_size(planned.total_bytes()));
  text += summary_line("bits/weight", fmt::format("{:.2f} in the {} quantized layers, {:.2f} overall", bits.quantized,
                                                  plan.schemes.size(), bits.overall));
  text += summary_line("excluded", some_of(plan.excluded));
  return plan.dropped.empty() ? text : text + summary_line("not needed", some_of(plan.dropped));
}

std::string engine_summary(const PlannedOutput& planned) {
  const std::vector<std::string> engines = engines_of(planned);
  return summary_line("loads in", engines.empty() ? "no engine that tare can vouch for" : comma_list(engines)) +
         summary_line("GPUs",
                      fmt::format("{} with tensor parallelism",
                                  fmt::join(tensor_parallel_sizes(planned.plan, planned.source.inventory), ", ")));
}

Report report_on(const QuantizeOutcome& outcome) {
  std::vector<std::string> warnings = outcome.warnings;
  if (const std::vector<std::string> unreached = unreached_experts(outcome.expert_tokens); !unreached.empty()) {
    warnings.push_back("no calibration token reached these experts, whose input scales are their layer's: " +
                       some_of(unreached));
  }
  return {to_json(outcome, warnings).dump(2), to_summary(outcome), warnings};
}

}  // namespace tare
