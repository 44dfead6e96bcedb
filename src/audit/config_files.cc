#include "audit/config_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"

namespace tare {
namespace {

void compare_lists(const Checkpoint& checkpoint, Findings& findings) {
  const Declaration& first = checkpoint.declarations[0];
  for (const Declaration& other : checkpoint.declarations) {
    if (other.layout != first.layout) continue;
    const std::set here(other.exclusions.begin(), other.exclusions.end());
    const std::set there(first.exclusions.begin(), first.exclusions.end());
    std::vector<std::string> odd;
    std::ranges::set_symmetric_difference(here, there, std::back_inserter(odd));
    if (!odd.empty()) {
      findings.error(
          other.file, odd[0],
          fmt::format("its exclusions differ from those of {}: only one has {}", file_name(first.file), some_of(odd)));
    }
  }
}

void compare_readability(const Checkpoint& checkpoint, Findings& findings) {
  const auto readable =
      std::ranges::find_if(checkpoint.declarations, [](const Declaration& one) { return one.unsupported.empty(); });
  if (readable == checkpoint.declarations.end()) return;
  for (const Declaration& other : checkpoint.declarations) {
    for (const Problem& problem : other.unsupported) {
      findings.error(other.file, "",
                     fmt::format("{}: {}; {} says otherwise", problem.place, problem.cause, file_name(readable->file)));
    }
  }
}

// ModelOpt wrote only its own file until 0.31, and vLLM finds that by the producer's name.
void check_modelopts_pair(const Checkpoint& checkpoint, Findings& findings) {
  const Declaration& first = checkpoint.declarations[0];
  if (first.layout != &modelopt_layout() || checkpoint.declarations.size() > 1) return;
  if (file_name(first.file) != kModelOptFile) {
    if (path_exists(checkpoint.folder / kModelOptFile)) {
      findings.error(checkpoint.folder / kModelOptFile, "", "it describes no quantization, but config.json does");
    }
  } else if (!first.producer.starts_with("modelopt")) {
    findings.error(
        checkpoint.config.file(), "",
        fmt::format("it describes no quantization, and vLLM follows {} alone only if ModelOpt is its producer",
                    kModelOptFile));
  }
}

}  // namespace

void audit_config_files(const Checkpoint& checkpoint, Findings& findings) {
  if (checkpoint.declarations.empty()) return;
  for (const Declaration& declaration : checkpoint.declarations) {
    std::ranges::for_each(declaration.contradictions, findings.complain());
  }
  compare_lists(checkpoint, findings);
  compare_readability(checkpoint, findings);
  check_modelopts_pair(checkpoint, findings);
}

}  // namespace tare
