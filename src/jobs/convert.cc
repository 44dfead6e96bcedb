// `tare convert`: stores a checkpoint's codes in another layout, without rounding them again, or rewrites an adapter
// for it.
#include "base/option_errors.h"
#include "hub/hub.h"
#include "jobs/options/resume_identity.h"
#include "pipeline/adapters/rewriting.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/resources.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/quantize/conversion.h"
#include "pipeline/quantize/kept_tensors.h"
#include "report/reports.h"
#include "tare/tare.h"

namespace tare {
namespace {

Report write_converted(const ConvertOptions& options, const Layout& layout, int64_t shard_bytes,
                       const Resources& resources, Staging& staging, Resume& resume) {
  const ProgressSink& progress = options.common.progress;
  const bool decodes = !layout.holds_codes();
  const auto source = std::make_shared<const Checkpoint>(open_checkpoint(
      locate_source({options.checkpoint, options.revision, progress}, staging, resume),
      {.unknown = Unknown::kInfer, .as_floats = decodes, .separate_experts = !layout.stacks_experts()}));

  const PlannedOutput planned = plan_converted_output(source, layout, shard_bytes, resume);
  resources.store_memory(working_memory(*source, {}, resources.compute) + writing_memory(layout, planned.plan),
                         source->inventory);
  require_same_job(options, source->folder, resume);
  OutputWriter writer(planned, staging, resume, 0, SideFileCopy::BasisUse::kKeep);
  copy_kept_tensors(planned.plan, *source->weights, {}, writer.sink(), resume, progress);
  const ScaleChange change = carry_codes(planned.plan, *source, layout, writer.sink(), resume, progress);
  Report report = convert_report(options.output, planned, writer.side_files(), change, resume);
  writer.add_file(convert_card(options, *source, report));
  writer.commit();
  return report;
}

Report convert_adapter(const ConvertOptions& options) {
  for (const auto& [name, value] : {std::pair{"--layout", &options.layout}, {"--shard-size", &options.shard_size}}) {
    if (!value->empty()) refuse_option(name, "with --adapter, only the adapter is written", "leave one of them out");
  }
  check_output(options.output, {options.checkpoint, options.adapter});
  const Adapter adapter(options.adapter);
  return write_resumably(options.output, options.overwrite, [&](Staging& staging, Resume& resume) {
    const Path folder = locate_source({options.checkpoint, options.revision, options.common.progress}, staging, resume);
    require_same_job(options, folder, resume);
    const RewrittenAdapter rewritten = rewrite_adapter(adapter, open_checkpoint(folder), staging.folder());
    staging.commit();
    return adapter_report(options.output, rewritten, resume);
  });
}

}  // namespace

Report convert(const ConvertOptions& options) {
  const Resources resources(options.common);
  if (!options.adapter.empty()) return convert_adapter(options);
  const Layout& layout = require_layout(options.layout);
  const int64_t shard_bytes = parse_shard_size(options.shard_size);
  check_output(options.output, {options.checkpoint});
  return write_resumably(options.output, options.overwrite, [&](Staging& staging, Resume& resume) {
    return write_converted(options, layout, shard_bytes, resources, staging, resume);
  });
}

}  // namespace tare
