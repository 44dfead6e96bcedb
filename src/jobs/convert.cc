#include <fmt/format.h>

#include "base/strings.h"
#include "hub/hub.h"
#include "jobs/options/resume_identity.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/resources.h"
#include "pipeline/quantize/conversion.h"
#include "pipeline/quantize/kept_tensors.h"
#include "report/claims_report.h"
#include "report/output_report.h"
#include "report/summary.h"
#include "tare/tare.h"

namespace tare {
namespace {

bool holds_it(const Checkpoint& source, const Layout& layout) {
  try {
    plan_conversion(source, layout);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Plan plan_or_advise(const Checkpoint& source, const Layout& layout) {
  if (source.weights->packed().linears.empty() && layout.holds_codes()) {
    throw Error({.file = source.folder,
                 .cause = "its weights are floats, so it has no codes to convert",
                 .remedy = "use `tare quantize`"});
  }
  try {
    return plan_conversion(source, layout);
  } catch (const Error& error) {
    Problem problem = error.problem();
    if (problem.remedy != kOtherLayout) throw;
    std::vector<std::string> names;
    for (const Layout* other : all_layouts()) {
      if (!other->holds_codes() || (other != &source.layout() && holds_it(source, *other))) {
        names.emplace_back(other->name());
      }
    }
    problem.remedy = fmt::format("choose {}{}, or round it again with `tare quantize`",
                                 names.size() > 1 ? "one of " : "", comma_list(names));
    throw Error(problem);
  }
}

bool rounds_at_run_time(const Checkpoint& source) {
  return source.cache() != nullptr || (!source.declarations.empty() &&
                                       std::ranges::any_of(source.declarations[0].groups, [](const SchemeGroup& group) {
                                         return group.scheme.inputs.has_value();
                                       }));
}

// A run that release 0.1 began has fewer pre-scales.
PlannedOutput plan_or_go_on(const std::shared_ptr<const Checkpoint>& source, const Layout& layout, int64_t shard_bytes,
                            const Resume& resume) {
  PlannedOutput planned(source, layout, plan_or_advise(*source, layout), shard_bytes);
  if (!resume.is_worth_keeping() || resume.has_shards(planned.shards)) return planned;
  PlannedOutput begun(source, layout, plan_conversion(*source, layout, true), shard_bytes);
  return std::move(resume.has_shards(begun.shards) ? begun : planned);
}

Report write_output(const ConvertOptions& options, const Layout& layout, int64_t shard_bytes,
                    const Resources& resources, Staging& staging, Resume& resume) {
  const ProgressSink& progress = options.common.progress;
  const bool decodes = !layout.holds_codes();
  const auto source = std::make_shared<const Checkpoint>(open_checkpoint(
      locate_source({options.checkpoint, options.revision, progress}, staging, resume),
      {.unknown = Unknown::kInfer, .as_floats = decodes, .separate_experts = !layout.stacks_experts()}));

  const PlannedOutput planned = plan_or_go_on(source, layout, shard_bytes, resume);
  resources.store_memory(working_memory(*source, {}, resources.compute) + writing_memory(layout, planned.plan),
                         source->inventory);
  require_same_job(options, source->folder, resume);
  OutputWriter writer(planned, staging, resume, 0);
  copy_kept_tensors(planned.plan, *source->weights, {}, writer.sink(), resume, progress);
  const ScaleChange change = carry_codes(planned.plan, *source, layout, writer.sink(), resume, progress);
  const SideFiles side_files = writer.commit();

  std::vector<std::string> warnings = planned.warnings;
  warnings.insert(warnings.end(), resume.warnings().begin(), resume.warnings().end());
  if (change.relative > 0) {
    warnings.push_back(
        fmt::format("the {} layout stores scales in a narrower type, which changes them by up to {:.2g}% (in {})",
                    layout.name(), 100 * change.relative, change.module));
  }
  if (planned.plan.float_type != source->float_type) {
    warnings.push_back(fmt::format("the tensors that are floats are cast from {} to {}", dtype_name(source->float_type),
                                   dtype_name(planned.plan.float_type)));
  }
  if (decodes && rounds_at_run_time(*source)) {
    warnings.emplace_back("the plain layout has the weights alone: activations and the KV cache are no longer rounded");
  }
  Json json = plan_json(planned);
  json["source_layout"] = source->layout().name();
  json["largest_scale_change"] = change.relative;
  add_written(options.output, side_files, json);
  json["warnings"] = warnings;
  return {dump_json(json, 2),
          fmt::format("Wrote {}\n", printable(options.output)) + plan_summary(planned) + skipped_summary(side_files) +
              claims_summary(planned.claims),
          warnings};
}

}  // namespace

Report convert(const ConvertOptions& options) {
  const Resources resources(options.common);
  const Layout& layout = require_layout(options.layout);
  const int64_t shard_bytes = parse_shard_size(options.shard_size);
  check_output(options.output, {options.checkpoint});
  return write_resumably(options.output, options.overwrite, [&](Staging& staging, Resume& resume) {
    return write_output(options, layout, shard_bytes, resources, staging, resume);
  });
}

}  // namespace tare
