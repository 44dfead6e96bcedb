#include <fmt/format.h>

#include <algorithm>

#include "base/strings.h"
#include "report/model_card.h"
#include "report/output_report.h"
#include "report/report_json.h"
#include "report/report_parts.h"
#include "report/reports.h"
#include "report/stored_paths.h"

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
  if ((!layout.holds_codes() || layout.is_gguf()) && rounds_at_run_time(source)) {
    warnings.push_back(fmt::format(
        "the {} layout has the weights alone: activations and the KV cache are no longer rounded", layout.name()));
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

ConfigFile convert_card(const ConvertOptions& options, const Checkpoint& source, const Report& report) {
  Json stored = read_back(report).json();
  shorten_paths({options.output}, stored);
  return converted_card(options.checkpoint, source, Field(std::move(stored), "the report"));
}

Report adapter_report(const std::string& output, const RewrittenAdapter& adapter, const Resume& resume) {
  std::vector<std::string> warnings(resume.warnings().begin(), resume.warnings().end());
  if (adapter.adds_biases) {
    warnings.emplace_back(
        "after centering, the adapter needs biases (lora_bias), which PEFT loads and an engine may not: to do without "
        "them, quantize with a recipe that has `steps: {centering: false}`");
  }
  const Json json = JsonObject{{"report_version", kReportVersion},   {"output", output},
                               {"modules", adapter.modules},         {"changed_modules", adapter.changed_modules},
                               {"adds_biases", adapter.adds_biases}, {"warnings", warnings}};
  const std::string changed =
      fmt::format("{} of {} rewritten", adapter.changed_modules, counted(adapter.modules, "module"));
  return {dump_json(json, 2), fmt::format("Wrote {}\n", printable(output)) + summary_line("adapter", changed),
          warnings};
}

}  // namespace tare
