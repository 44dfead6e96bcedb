#include "jobs/quantize_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranks.h"
#include "base/strings.h"
#include "jobs/setup.h"
#include "jobs/summary.h"

namespace tare {
namespace {

Json calibration_json(const std::optional<Windows>& windows) {
  if (!windows) return Json::Object{{"source", Json()}, {"samples", 0}, {"tokens", 0}};
  return Json::Object{{"source", windows->source}, {"samples", windows->windows.size()}, {"tokens", windows->tokens()}};
}

Json to_json(const QuantizeOutcome& outcome, const std::vector<std::string>& warnings) {
  Json::Object expert_tokens;
  for (const ExpertTokens& layer : outcome.expert_tokens) expert_tokens.emplace_back(layer.module, layer.tokens);
  Json json = plan_json(outcome.planned);
  json.set("calibration", calibration_json(outcome.calibration));
  json.set("weight_errors", Json::Object(outcome.errors.begin(), outcome.errors.end()));
  json.set("expert_tokens", std::move(expert_tokens));
  json.set("unsolved",
           Json::Object{{"few_tokens", outcome.fallbacks.few_tokens}, {"singular", outcome.fallbacks.singular}});
  json.set("resumed_layers", outcome.resumed_layers);
  json.set("ranks", world().count());
  if (outcome.mix != nullptr) json.set("mixed_precision", outcome.mix->to_json(outcome.planned));
  add_written(outcome.output, outcome.side_files, json);
  json.set("warnings", warnings);
  return json;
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
  if (outcome.mix != nullptr)
    text += outcome.mix->summary(outcome.planned) +
            summary_line("recipe", (Path(outcome.output) / kMixRecipeFile).string());
  text += worst_layers(outcome.errors);
  text += summary_line("calibration", outcome.calibration ? describe(*outcome.calibration) : "none");
  if (outcome.resumed_layers > 0)
    text += summary_line("resumed", fmt::format("after layer {} of an earlier run", outcome.resumed_layers - 1));
  text += expert_coverage(outcome.expert_tokens);
  return text + skipped_summary(outcome.side_files) + engine_summary(outcome.planned);
}

}  // namespace

Report report_on(const QuantizeOutcome& outcome) {
  std::vector<std::string> warnings = outcome.warnings;
  if (const std::vector<std::string> unreached = unreached_experts(outcome.expert_tokens); !unreached.empty()) {
    warnings.push_back("no calibration token reached these experts, whose input scales are their layer's: " +
                       some_of(unreached));
  }
  if (const auto& names = outcome.fallbacks.few_tokens; !names.empty()) {
    warnings.push_back(fmt::format("rounded without the solver, since fewer than {} tokens reached them: {}",
                                   kFewestTokens, some_of(compact_names(names))));
  }
  if (const auto& names = outcome.fallbacks.singular; !names.empty()) {
    warnings.push_back("rounded without the solver, since their inputs give a singular Hessian: " + some_of(names));
  }
  return {to_json(outcome, warnings).dump(2), to_summary(outcome), warnings};
}

std::vector<ConfigFile> report_files(const QuantizeOptions& /*options*/, const QuantizeOutcome& /*outcome*/,
                                     const Report& report) {
  return {{kReportFile, report.json + "\n"}};
}

}  // namespace tare
