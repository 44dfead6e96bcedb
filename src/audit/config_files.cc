// Checks a checkpoint's config files against each other.
#include <fmt/format.h>

#include <algorithm>

#include "audit/checks.h"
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
    if (odd.empty()) continue;
    findings.error(other.file, odd[0],
                   fmt::format("its exclusions differ from those of {}: only one of the two lists {}",
                               file_name(first.file), some_of(odd)));
  }
}

void compare_readability(const Checkpoint& checkpoint, Findings& findings) {
  const auto readable =
      std::ranges::find_if(checkpoint.declarations, [](const Declaration& one) { return one.unsupported.empty(); });
  if (readable == checkpoint.declarations.end()) return;
  for (const Declaration& other : checkpoint.declarations) {
    for (const Problem& problem : other.unsupported) {
      findings.error(other.file, "",
                     fmt::format("{}: {}; {} declares a setting that tare can read, so the two disagree", problem.place,
                                 problem.cause, file_name(readable->file)));
    }
  }
}

// Finds a config file that is silent about the quantization which another declares.
void check_silent_files(const Checkpoint& checkpoint, Findings& findings) {
  const Declaration& first = checkpoint.declarations[0];
  const LayoutTraits& traits = first.layout->traits();
  if (traits.prefers_own_file && checkpoint.declarations.size() == 1) {
    const Path own = checkpoint.folder / traits.config_files[0];
    if (file_name(first.file) != own.filename() && path_exists(own)) {
      findings.error(own, "", "it describes no quantization, but config.json does");
    }
  }
  for (const Engine* engine : engines_for(checkpoint.layout())) {
    const std::string cause = engine->overlooks_config(checkpoint);
    if (!cause.empty()) findings.error(checkpoint.config.file(), "", cause);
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
  check_silent_files(checkpoint, findings);
}

}  // namespace tare
