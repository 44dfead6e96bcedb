#include "jobs/quantize_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/ranks.h"
#include "base/strings.h"
#include "jobs/model_card.h"
#include "jobs/options/command_line.h"
#include "pipeline/options/text_options.h"
#include "pipeline/resume/seal.h"
#include "pipeline/texts/held_out.h"
#include "report/claims_report.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/stored_paths.h"
#include "report/summary.h"
#include "report/usual_kl.h"

namespace tare {
namespace {

Json calibration_json(const std::optional<Calibration>& text) {
  if (!text) return JsonObject{{"source", Json()}, {"samples", 0}, {"tokens", 0}, {"added_tokens", 0}};
  return JsonObject{{"source", text->own.source},
                    {"samples", text->own.windows.size()},
                    {"tokens", text->own.tokens()},
                    {"added_tokens", text->added_tokens()}};
}

std::string calibration_summary(const std::optional<Calibration>& text) {
  std::string line = summary_line("calibration", text ? describe(text->own) : "none");
  if (!text || text->added_tokens() == 0) return line;
  return line + summary_line("", fmt::format("and {} tokens of {}, since that is too short or alike for the solver",
                                             text->added_tokens(), text->all.source));
}

// A scheme's share includes its scales.
Json size_by_format(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  std::map<std::string, int64_t> sizes;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr || !decision.matrix) {
      sizes[std::string(dtype_name(decision.tensor.dtype))] += decision.tensor.bytes();
      continue;
    }
    for (const Part& part : written_parts(planned.layout, plan, *decision.matrix))
      sizes[decision.scheme->name] += part.tensor.bytes();
  }
  for (const CacheSpec& cache : plan.caches) {
    for (const TensorInfo& scale : planned.layout.cache_scales(cache, plan.float_type))
      sizes["kv_cache_scales"] += scale.bytes();
  }
  return JsonObject(sizes.begin(), sizes.end());
}

// For the scheme as it was computed. A mix has none, and neither has text other than the one that they are from.
Json usual_kl_json(const PlannedOutput& planned, const OutputKl& kl, const Windows& text) {
  const Usage& usage = planned.claims.usage;
  if (planned.plan.schemes.size() != 1 || !planned.plan.rounds || text.source != kEvaluationText) return {};
  Scheme scheme = planned.plan.schemes[0];
  if (kl.engine != nullptr && !usage.uses.empty()) {
    scheme.inputs = kl.engine->product(usage.uses[0], usage, *planned.claims.gpu).inputs;
  }
  const std::optional<UsualKl> usual = usual_kl(scheme);
  if (!usual) return {};
  return JsonObject{{"least", usual->least}, {"most", usual->most}, {"models", usual->models}};
}

// Empty if it was not measured.
JsonObject kl_keys(const QuantizeOutcome& outcome) {
  if (!outcome.kl) return {};
  const auto& [comparison, engine] = *outcome.kl;
  const Windows& text = *outcome.calibration->held_out;
  return {
      {"kl", comparison.kl.mean},
      {"kl_stderr", comparison.kl.standard_error},
      {"top1_agreement", comparison.top1_agreement},
      {"kl_text", JsonObject{{"source", text.source},
                             {"samples", text.windows.size()},
                             {"length", longest_window(text)},
                             {"tokens", text.tokens()}}},
      {"computed_as",
       engine != nullptr ? Json(fmt::format("{} on {}", engine->title(), outcome.planned.claims.gpu->name)) : Json()},
      {"usual_kl", usual_kl_json(outcome.planned, *outcome.kl, text)}};
}

std::string kl_summary(const Field& report) {
  if (!report["kl"].present()) return "";
  return summary_line("KL", kl_fact(report)) + summary_line("usual KL", usual_kl_fact(report));
}

Json to_json(const QuantizeOutcome& outcome, const std::vector<std::string>& warnings) {
  JsonObject expert_tokens;
  for (const ExpertTokens& layer : outcome.expert_tokens) expert_tokens.emplace_back(layer.module, layer.tokens);
  Json json = plan_json(outcome.planned);
  json["size_by_format"] = size_by_format(outcome.planned);
  json["calibration"] = calibration_json(outcome.calibration);
  for (auto& [key, value] : kl_keys(outcome)) json[key] = std::move(value);
  json["weight_errors"] = JsonObject(outcome.errors.begin(), outcome.errors.end());
  json["expert_tokens"] = std::move(expert_tokens);
  json["unsolved"] = JsonObject{{"few_tokens", outcome.fallbacks.few_tokens}, {"singular", outcome.fallbacks.singular}};
  json["resumed_layers"] = outcome.resumed_layers;
  json["ranks"] = world().count();
  if (outcome.mix != nullptr) json["mixed_precision"] = outcome.mix->to_json(outcome.planned);
  add_written(outcome.output, outcome.side_files, json);
  json["warnings"] = warnings;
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
  text += calibration_summary(outcome.calibration);
  if (outcome.resumed_layers > 0)
    text += summary_line("resumed", fmt::format("after layer {} of an earlier run", outcome.resumed_layers - 1));
  text += expert_coverage(outcome.expert_tokens);
  text += summary_line("report", (Path(outcome.output) / kReportPage).string());
  return text + skipped_summary(outcome.side_files) + claims_summary(outcome.planned.claims);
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
  Json json = to_json(outcome, warnings);
  Report report{dump_json(json, 2), to_summary(outcome), warnings};
  report.summary += kl_summary(Field(std::move(json), "the report"));
  return report;
}

std::vector<ConfigFile> report_files(const QuantizeOptions& options, const QuantizeOutcome& outcome, Report& report) {
  const Path& folder = outcome.planned.source->folder;
  QuantizeOptions pinned = options;
  // A branch moves on. The snapshot is named after its commit.
  if (!is_folder(options.model)) pinned.revision = folder.filename();
  add_keys({{"model", options.model}, {"command", command_line(pinned)}}, report);

  std::vector<std::string> paths{folder};
  for (std::string* path : {&pinned.model, &pinned.output, &pinned.recipe, &pinned.calib}) {
    if (path == &pinned.model && !is_folder(options.model)) continue;
    paths.push_back(std::exchange(*path, last_part(*path)));
  }
  Json stored = read_back(report).json();
  shorten_paths(paths, stored);
  // The names of a user's own files can tell as much as their folder's.
  if (const size_t count = outcome.side_files.skipped.size(); count > 0) {
    stored["skipped_files"] = JsonArray{fmt::format("{}, whose names are not stored", count)};
  }
  stored["command"] = command_line(pinned);
  const std::string text = dump_json(stored, 2) + "\n";
  const Field root = read_back({text});
  return {{kReportFile, text},
          {kReportPage, quantize_page(root)},
          {kModelCardSection, sealed(kModelCardSection, model_card_section(root))}};
}

}  // namespace tare
