#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "audit/comparison.h"
#include "audit/config_files.h"
#include "audit/exclusions.h"
#include "audit/groups.h"
#include "audit/inferred.h"
#include "audit/leftovers.h"
#include "audit/provenance.h"
#include "audit/recovery.h"
#include "audit/shards.h"
#include "audit/side_files.h"
#include "audit/values.h"
#include "hub/hub.h"
#include "model/family.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "pipeline/resume/own_files.h"
#include "report/claims_report.h"
#include "report/summary.h"
#include "tare/tare.h"

namespace tare {
namespace {

struct Outcome {
  Findings findings;
  std::optional<Checkpoint> checkpoint;
  std::optional<Claims> claims;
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

void note_limits(const Checkpoint& checkpoint, Provenance& provenance, bool has_source, Findings& findings) {
  if (checkpoint.model.layers.empty()) note_undeclared(checkpoint, findings);
  for (const std::string& warning : checkpoint.warnings) {
    if (checkpoint.model.layers.empty()) {
      findings.skip("which tensors the model needs, and their shapes", warning);
    } else if (provenance.warned(warning)) {
      findings.note(warning);
    } else {
      findings.warning(checkpoint.config.file(), "", warning);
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

Claims audit_engines(const Checkpoint& checkpoint, const Engines& targets, const Gpu* gpu, Findings& findings) {
  Claims claims(usage_of(checkpoint), gpu);
  const std::string& file =
      checkpoint.declarations.empty() ? checkpoint.config.file() : checkpoint.declarations[0].file;
  for (const Engine* engine : targets) {
    const Verdict& verdict = claims.of(*engine).verdict;
    const std::string what = fmt::format("this checkpoint in the {} layout", checkpoint.layout().name());
    if (!verdict.loads()) findings.error(file, "", describe(*engine, verdict, what));
  }
  const auto is_open = [](const Claim& claim) { return claim.verdict.answer == Answer::kNotKnown; };
  if (targets.empty() && claims.engines().empty() && std::ranges::any_of(claims.all, is_open)) {
    findings.skip("whether it loads", "tare can vouch for no engine");
  }
  findings.attempt([&] { audit_exclusions(checkpoint, targets, claims, findings); });
  return claims;
}

Integrity integrity_of(const Checkpoint& checkpoint) {
  if (!path_exists(checkpoint.folder / kManifestFile)) return Integrity::kUnknown;
  const std::set<std::string> own = find_own_files(checkpoint.folder);
  std::set<std::string> needed = checkpoint.weight_files;
  for (const Declaration& declaration : checkpoint.declarations) needed.insert(file_name(declaration.file));
  return std::ranges::includes(own, needed) ? Integrity::kIntact : Integrity::kAltered;
}

void settle_suspicions(Provenance& provenance, Findings& findings) {
  if (std::ranges::none_of(findings.all(), &Finding::is_suspicion) || !provenance.is_own_quantization()) return;
  const Finding first = *std::ranges::find_if(findings.all(), &Finding::is_suspicion);
  findings.note(fmt::format("oddities that come from the source: {}, such as {}: {}", findings.drop_suspicions(),
                            first.tensor.empty() ? file_name(first.file) : first.tensor, first.message));
}

void compare(const Path& source_folder, Outcome& outcome, const Checkpoint& checkpoint, Provenance& provenance,
             const ProgressSink& progress) {
  const bool separate = std::ranges::none_of(checkpoint.inventory.expert_groups, &ExpertGroup::stacked);
  const Checkpoint source =
      open_checkpoint(source_folder, {.unknown = Unknown::kTolerate, .as_floats = true, .separate_experts = separate});
  outcome.errors = compare_tensors(checkpoint, source, provenance, outcome.findings, progress);
  compare_side_files(checkpoint, source, {kRunFiles.begin(), kRunFiles.end()}, outcome.findings);
  if (checkpoint.model.layers.empty()) {
    outcome.findings.skip("whether changed tensors are what smoothing would make them",
                          "tare does not know the architecture");
  }
}

Json to_json(const Outcome& outcome) {
  JsonArray findings;
  for (const Finding& finding : outcome.findings.all()) {
    findings.emplace_back(JsonObject{{"severity", finding.is_error ? "error" : "warning"},
                                     {"file", finding.file},
                                     {"tensor", finding.tensor.empty() ? Json() : Json(finding.tensor)},
                                     {"message", finding.message}});
  }
  JsonArray unchecked;
  for (const auto& [what, why] : outcome.findings.unchecked()) {
    unchecked.emplace_back(JsonObject{{"what", what}, {"why", why}});
  }
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"ok", outcome.findings.error_count() == 0},
                         {"layout", outcome.checkpoint ? Json(outcome.checkpoint->layout().name()) : Json()},
                         {"engines", JsonArray()},
                         {"findings", std::move(findings)},
                         {"notes", outcome.findings.notes()},
                         {"unchecked", std::move(unchecked)},
                         {"weight_errors", JsonObject(outcome.errors.begin(), outcome.errors.end())}};
  if (outcome.claims) add_claims(*outcome.claims, json);
  return json;
}

std::string to_summary(const std::string& name, const Outcome& outcome) {
  constexpr size_t kShown = 20;
  std::vector<Finding> findings = outcome.findings.all();
  std::ranges::stable_partition(findings, &Finding::is_error);
  std::string text;
  for (const Finding& finding : std::span(findings).first(std::min(kShown, findings.size()))) {
    text +=
        fmt::format("{}: {}: {}{}\n", finding.is_error ? "error" : "warning", printable(finding.file),
                    finding.tensor.empty() ? "" : printable(finding.tensor) + ": ", printable(finding.message, 1000));
  }
  if (findings.size() > kShown) text += fmt::format("and {} more, which --json lists\n", findings.size() - kShown);
  const int64_t errors = outcome.findings.error_count();
  const int64_t warnings = std::ssize(findings) - errors;
  text += fmt::format("{} {}: {} error{}, {} warning{}\n", printable(name), errors == 0 ? "passed" : "FAILED", errors,
                      errors == 1 ? "" : "s", warnings, warnings == 1 ? "" : "s");
  if (errors == 0 && outcome.claims) text += claims_summary(*outcome.claims);
  for (const std::string& note : outcome.findings.notes()) text += summary_line("note", note);
  text += worst_layers(outcome.errors);
  std::string_view label = "not checked";
  for (const auto& [what, why] : outcome.findings.unchecked()) {
    text += summary_line(std::exchange(label, ""), fmt::format("{} ({})", what, why));
  }
  return text;
}

}  // namespace

Report verify(const VerifyOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const Engines targets = find_targets(options.target);
  const Gpu* gpu = find_gpu_option(options.gpu);
  auto [own, other] = requests_for(options.checkpoint, options.against, options.revision, progress);
  std::vector<std::string> warnings;  // Of the download. They are no faults of the checkpoint.
  own.warnings = other.warnings = &warnings;
  const Path folder = locate_model(own);
  const Path source = options.against.empty() ? Path() : locate_model(other);

  Outcome outcome;
  Findings& findings = outcome.findings;
  outcome.checkpoint = open_leniently(folder, findings);
  if (const std::optional<Checkpoint>& checkpoint = outcome.checkpoint) {
    const int64_t reading = working_memory(*checkpoint, {}, DType::kF32);
    resources.store_memory(source.empty() ? reading : (3 * reading) + recovering_memory(checkpoint->inventory),
                           checkpoint->inventory);
    Provenance provenance(folder / kReportFile, [&] { return integrity_of(*checkpoint); });
    audit_config_files(*checkpoint, findings);
    audit_groups(*checkpoint, findings);
    outcome.claims = audit_engines(*checkpoint, targets, gpu, findings);
    findings.attempt([&] { audit_leftovers(*checkpoint, findings); });
    if (checkpoint->model.layers.empty()) audit_inferred(*checkpoint, findings);
    // In an unknown architecture the comparison may end in doubt too.
    audit_values(*checkpoint, !source.empty() && !checkpoint->model.layers.empty(), findings, progress);
    settle_suspicions(provenance, findings);
    if (!source.empty()) compare(source, outcome, *checkpoint, provenance, progress);
    note_limits(*checkpoint, provenance, !source.empty(), findings);
    if (findings.error_count() == 0) require_readable(*checkpoint);
  }
  return {.json = dump_json(to_json(outcome), 2),
          .summary = to_summary(options.checkpoint, outcome),
          .warnings = warnings,
          .passed = findings.error_count() == 0};
}

}  // namespace tare
