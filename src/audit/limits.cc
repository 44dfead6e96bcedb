// What `verify` could not check, or cannot be sure of.
#include <fmt/format.h>

#include <algorithm>

#include "audit/checks.h"
#include "model/family.h"

namespace tare {
namespace {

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

}  // namespace

void settle_suspicions(Provenance& provenance, Findings& findings) {
  if (std::ranges::none_of(findings.all(), &Finding::is_suspicion) || !provenance.is_own_quantization()) return;
  const Finding first = *std::ranges::find_if(findings.all(), &Finding::is_suspicion);
  findings.note(fmt::format(
      "unusual values that come from the source, since the files are as tare wrote them: {}, such as {}: {}",
      findings.drop_suspicions(), first.tensor.empty() ? file_name(first.file) : first.tensor, first.message));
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
    for (const Problem& problem : declaration.unemulated) {
      findings.skip(fmt::format("what {} does at run time", problem.place), problem.cause);
    }
  }
  if (!has_source) {
    findings.skip("the weights' error, and what was lost or changed", "no source was given with --against");
  }
  findings.skip("the model's accuracy, and whether input and cache scales suit real text",
                "no model is run here: see `tare eval`");
  if (findings.error_count() > 0 || checkpoint.declarations.empty()) return;
  // To pass a checkpoint whose codes cannot be read at all would mislead.
  const std::vector<Problem>& unsupported = checkpoint.declarations[0].unsupported;
  if (!unsupported.empty() && checkpoint.weights->packed().linears.empty()) throw Error(unsupported[0]);
}

}  // namespace tare
