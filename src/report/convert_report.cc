#include <fmt/format.h>

#include <algorithm>

#include "report/output_report.h"
#include "report/report_parts.h"
#include "report/reports.h"

namespace tare {
namespace {

bool rounds_at_run_time(const Checkpoint& source) {
  return source.cache() != nullptr || (!source.declarations.empty() &&
                                       std::ranges::any_of(source.declarations[0].groups, [](const SchemeGroup& group) {
                                         return group.scheme.inputs.has_value();
                                       }));
}

}  // namespace

Report convert_report(const std::string& output, const PlannedOutput& planned, const SideFiles& side_files,
                      const ScaleChange& change, const Resume& resume) {
  const Checkpoint& source = *planned.source;
  const Layout& layout = planned.layout;
  std::vector<std::string> warnings = planned.warnings;
  warnings.insert(warnings.end(), resume.warnings().begin(), resume.warnings().end());
  if (change.relative > 0) {
    warnings.push_back(
        fmt::format("the {} layout stores scales in a narrower type, which changes them by up to {:.2g}% (in {})",
                    layout.name(), 100 * change.relative, change.module));
  }
  if (planned.plan.float_type != source.float_type) {
    warnings.push_back(fmt::format("the tensors that are floats are cast from {} to {}", dtype_name(source.float_type),
                                   dtype_name(planned.plan.float_type)));
  }
  if (!layout.holds_codes() && rounds_at_run_time(source)) {
    warnings.emplace_back("the plain layout has the weights alone: activations and the KV cache are no longer rounded");
  }
  Json json = plan_json(planned);
  json["source_layout"] = source.layout().name();
  json["largest_scale_change"] = change.relative;
  add_written(output, side_files, json);
  json["warnings"] = warnings;
  return {dump_json(json, 2),
          fmt::format("Wrote {}\n", printable(output)) + plan_summary(planned) + skipped_summary(side_files) +
              claims_summary(planned.claims),
          warnings};
}

}  // namespace tare
