// `tare verify`: checks anyone's checkpoint, alone or against its source.
#include <algorithm>

#include "audit/checks.h"
#include "audit/transform_recovery.h"
#include "graph/onnx/onnx_file.h"
#include "hub/hub.h"
#include "io/gguf_files.h"
#include "jobs/graph_jobs.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "pipeline/resume/own_files.h"
#include "report/reports.h"
#include "tare/tare.h"

namespace tare {
namespace {

Integrity integrity_of(const Checkpoint& checkpoint, const Path& folder) {
  if (!path_exists(folder / kManifestFile)) return Integrity::kUnknown;
  const std::set<std::string> own = find_own_files(folder);
  std::set<std::string> needed = checkpoint.weight_files;
  for (const Declaration& declaration : checkpoint.declarations) needed.insert(file_name(declaration.file));
  return std::ranges::includes(own, needed) ? Integrity::kIntact : Integrity::kAltered;
}

}  // namespace

Report verify(const VerifyOptions& options) {
  if (const std::optional<Path> file = onnx_file_at(options.checkpoint); file && path_exists(*file))
    return verify_graph(options, *file);
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const Engines targets = find_targets(options.target);
  const Gpu* gpu = find_gpu_option(options.gpu);
  const bool has_source = !options.against.empty();
  auto [own, other] = requests_for(options.checkpoint, options.against, options.revision, progress);
  std::vector<std::string> warnings;  // These concern the download, and are no faults of the checkpoint.
  own.warnings = other.warnings = &warnings;
  const Path folder = locate_model(own);
  const Path source_folder = has_source ? locate_model(other) : Path();

  Verification result;
  Findings& findings = result.findings;
  result.checkpoint = (is_gguf(folder) ? open_gguf_for_audit : open_for_audit)(folder, findings);
  if (!result.checkpoint) return verify_report(options.checkpoint, result, warnings);
  const Checkpoint& checkpoint = *result.checkpoint;
  const bool is_inferred = checkpoint.model.layers.empty();
  const int64_t reading = working_memory(checkpoint, {}, DType::kF32);
  resources.store_memory(has_source ? (3 * reading) + recovery_memory(checkpoint.inventory) : reading,
                         checkpoint.inventory);
  const Path home = is_folder(folder) ? folder : real_path(folder).parent_path();
  Provenance provenance(home / kReportFile, [&] { return integrity_of(checkpoint, home); });

  const bool in_gguf = checkpoint.layout().is_gguf();  // Its keys stand for all config and side files.
  if (!in_gguf) {
    audit_config_files(checkpoint, findings);
    audit_groups(checkpoint, findings);
  }
  result.claims = audit_engines(checkpoint, targets, gpu, findings);
  findings.attempt([&] { audit_leftovers(checkpoint, findings); });
  if (is_inferred) audit_inferred(checkpoint, findings);
  // For an inferred architecture the comparison may be inconclusive, so the statistical tests still run.
  audit_values(checkpoint, has_source && !is_inferred, findings, progress);
  settle_suspicions(provenance, findings);
  if (has_source) {
    const Checkpoint source = open_source_of(checkpoint, source_folder);
    result.errors = in_gguf ? compare_gguf(folder, source, provenance, findings, progress)
                            : compare_tensors(checkpoint, source, provenance, findings, progress);
    if (!in_gguf) compare_side_files(checkpoint, source, {kRunFiles.begin(), kRunFiles.end()}, findings);
  }
  note_limits(checkpoint, provenance, has_source, findings);
  return verify_report(options.checkpoint, result, warnings);
}

}  // namespace tare
