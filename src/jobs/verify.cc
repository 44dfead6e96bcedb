#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "audit/comparison.h"
#include "audit/config_files.h"
#include "audit/exclusions.h"
#include "audit/groups.h"
#include "audit/inferred.h"
#include "audit/leftovers.h"
#include "audit/recovery.h"
#include "audit/shards.h"
#include "audit/side_files.h"
#include "audit/values.h"
#include "io/hub.h"
#include "jobs/option_checks.h"
#include "jobs/output.h"
#include "jobs/resources.h"
#include "jobs/summary.h"
#include "model/family.h"
#include "pipeline/memory.h"
#include "tare/tare.h"

namespace tare {
namespace {

struct Verdict {
  Findings findings;
  std::optional<Checkpoint> checkpoint;
  Engines engines = 0;
  std::vector<std::pair<std::string, double>> errors;
};

std::optional<Checkpoint> open_leniently(const Path& folder, Findings& findings) {
  Field config = read_config(folder);
  TensorSet tensors = audit_shards(folder, findings);
  try {
    return open_checkpoint(std::move(config), std::move(tensors),
                           {.unknown = Unknown::kTolerate, .complain = findings.complain()});
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput || error.problem().place.ends_with("quant_method")) throw;
    findings.complain()(error.problem());
    findings.skip("everything but the shards and their index", "the checkpoint cannot be opened");
    return std::nullopt;
  }
}

// To pass a checkpoint whose codes cannot be read at all would mislead.
void require_readable(const Checkpoint& checkpoint) {
  if (checkpoint.declarations.empty() || !checkpoint.weights->packed().linears.empty()) return;
  if (const std::vector<Problem>& problems = checkpoint.declarations[0].unsupported; !problems.empty()) {
    throw Error(problems[0]);
  }
}

// Its family is known, but its config is either wrong or of a variant that tare does not implement.
void note_undeclared(const Checkpoint& checkpoint, Findings& findings) {
  try {
    if (is_known_family(checkpoint.config)) declare_model(checkpoint.config);
  } catch (const Error& error) {
    const Problem& problem = error.problem();
    findings.warning(checkpoint.config.file(), "",
                     fmt::format("{}: {}; so it is checked as an unknown architecture", problem.place, problem.cause));
  }
}

void note_limits(const Checkpoint& checkpoint, bool has_source, Findings& findings) {
  if (checkpoint.model.layers.empty()) note_undeclared(checkpoint, findings);
  for (const std::string& warning : checkpoint.warnings) {
    if (!checkpoint.model.layers.empty()) {
      findings.warning(checkpoint.config.file(), "", warning);
    } else {
      findings.skip("which tensors the model needs, and their shapes", warning);
    }
  }
  for (const Declaration& declaration : checkpoint.declarations) {
    for (const Problem& problem : declaration.unsupported) {
      findings.warning(problem.file, "", fmt::format("{}: {}", problem.place, problem.cause));
      findings.skip(fmt::format("what {} in {} describes", problem.place, file_name(problem.file)), problem.cause);
    }
  }
  if (!has_source) {
    findings.skip("the weights' error, and what was lost or changed", "no source was given with --against");
  }
  findings.skip("the model's accuracy, and whether input and cache scales suit real text",
                "no model is run here: see `tare eval`");
}

// An architecture that tare does not know may be in any engine.
Engines audit_engines(const Checkpoint& checkpoint, const Engine* target, Findings& findings) {
  const Engines family = checkpoint.model.layers.empty() ? kAllEngines : checkpoint.model.engines;
  const Engines engines = checkpoint.layout().engines(checkpoint.usage()) & family;
  const std::string& file =
      checkpoint.declarations.empty() ? checkpoint.config.file() : checkpoint.declarations[0].file;
  if (target != nullptr && (engines & target->bit) == 0) {
    findings.error(file, "",
                   fmt::format("{} does not load {}", target->title,
                               (family & target->bit) == 0
                                   ? "this model's family"
                                   : fmt::format("this quantization in the {} layout", checkpoint.layout().name())));
  } else if (engines == 0) {
    findings.warning(file, "", "no engine that tare can vouch for loads it");
  }
  findings.attempt(
      [&] { audit_exclusions(checkpoint, target != nullptr ? target->bit & engines : engines, findings); });
  return engines;
}

void compare(const Path& source_folder, Verdict& verdict, const Checkpoint& checkpoint, const ProgressSink& progress) {
  const bool separate = std::ranges::none_of(checkpoint.inventory.expert_groups, &ExpertGroup::stacked);
  const Checkpoint source =
      open_checkpoint(source_folder, {.unknown = Unknown::kTolerate, .as_floats = true, .separate_experts = separate});
  verdict.errors = compare_tensors(checkpoint, source, verdict.findings, progress);
  compare_side_files(checkpoint, source, {kRunFiles.begin(), kRunFiles.end()}, verdict.findings);
  if (checkpoint.model.layers.empty()) {
    verdict.findings.skip("whether changed tensors are what smoothing would make them",
                          "tare does not know the architecture");
  }
}

Json to_json(const Verdict& verdict) {
  Json::Array findings;
  for (const Finding& finding : verdict.findings.all()) {
    findings.emplace_back(Json::Object{{"severity", finding.is_error ? "error" : "warning"},
                                       {"file", finding.file},
                                       {"tensor", finding.tensor.empty() ? Json() : Json(finding.tensor)},
                                       {"message", finding.message}});
  }
  Json::Array unchecked;
  for (const auto& [what, why] : verdict.findings.unchecked()) {
    unchecked.emplace_back(Json::Object{{"what", what}, {"why", why}});
  }
  return Json::Object{{"report_version", kReportVersion},
                      {"ok", verdict.findings.error_count() == 0},
                      {"layout", verdict.checkpoint ? Json(verdict.checkpoint->layout().name()) : Json()},
                      {"engines", targets_of(verdict.engines)},
                      {"findings", std::move(findings)},
                      {"unchecked", std::move(unchecked)},
                      {"weight_errors", Json::Object(verdict.errors.begin(), verdict.errors.end())}};
}

std::string to_summary(const std::string& name, const Verdict& verdict) {
  constexpr size_t kShown = 20;
  std::vector<Finding> findings = verdict.findings.all();
  std::ranges::stable_partition(findings, &Finding::is_error);
  std::string text;
  for (const Finding& finding : std::span(findings).first(std::min(kShown, findings.size()))) {
    text +=
        fmt::format("{}: {}: {}{}\n", finding.is_error ? "error" : "warning", printable(finding.file),
                    finding.tensor.empty() ? "" : printable(finding.tensor) + ": ", printable(finding.message, 1000));
  }
  if (findings.size() > kShown) text += fmt::format("and {} more, which --json lists\n", findings.size() - kShown);
  const int64_t errors = verdict.findings.error_count();
  const int64_t warnings = std::ssize(findings) - errors;
  text += fmt::format("{} {}: {} error{}, {} warning{}\n", printable(name), errors == 0 ? "passed" : "FAILED", errors,
                      errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
  if (errors == 0 && verdict.checkpoint) {
    text += engines_line(verdict.engines, !verdict.checkpoint->model.layers.empty());
  }
  text += worst_layers(verdict.errors);
  std::string_view label = "not checked";
  for (const auto& [what, why] : verdict.findings.unchecked()) {
    text += summary_line(std::exchange(label, ""), fmt::format("{} ({})", what, why));
  }
  return text;
}

}  // namespace

Report verify(const VerifyOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const Engine* target = find_target(options.target);
  const auto [own, other] = requests_for(options.checkpoint, options.against, options.revision, progress);
  const Path folder = locate_model(own);
  const Path source = options.against.empty() ? Path() : locate_model(other);

  Verdict verdict;
  Findings& findings = verdict.findings;
  verdict.checkpoint = open_leniently(folder, findings);
  if (const std::optional<Checkpoint>& checkpoint = verdict.checkpoint) {
    const int64_t reading = working_memory(*checkpoint, {}, DType::kF32);
    resources.store_memory(source.empty() ? reading : (3 * reading) + recovering_memory(checkpoint->inventory),
                           checkpoint->inventory);
    audit_config_files(*checkpoint, findings);
    audit_groups(*checkpoint, findings);
    verdict.engines = audit_engines(*checkpoint, target, findings);
    findings.attempt([&] { audit_leftovers(*checkpoint, findings); });
    if (checkpoint->model.layers.empty()) audit_inferred(*checkpoint, findings);
    audit_values(*checkpoint, !source.empty(), findings, progress);
    if (!source.empty()) compare(source, verdict, *checkpoint, progress);
    note_limits(*checkpoint, !source.empty(), findings);
    if (findings.error_count() == 0) require_readable(*checkpoint);
  }
  return {.json = to_json(verdict).dump(2),
          .summary = to_summary(options.checkpoint, verdict),
          .passed = findings.error_count() == 0};
}

}  // namespace tare
