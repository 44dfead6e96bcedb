#include <set>

#include "base/error.h"
#include "base/sizes.h"
#include "io/hub.h"
#include "io/model_files.h"
#include "jobs/dry_run.h"
#include "jobs/quantize_report.h"
#include "jobs/quantize_request.h"
#include "pipeline/kept_tensors.h"
#include "pipeline/layer_loop.h"
#include "pipeline/quantizer.h"
#include "pipeline/staging.h"
#include "tare/tare.h"

namespace tare {
namespace {

// Sorts the source's entries into those that are copied and those that are neither that nor rewritten.
void account_for_files(const Checkpoint& source, const std::vector<ConfigFile>& configs, QuantizeOutcome& outcome) {
  std::set<Path> handled(source.weight_files.begin(), source.weight_files.end());
  handled.insert(kWeightsIndexFile);
  for (const ConfigFile& config : configs) handled.insert(config.name);
  for (const Path& file : list_side_files(source.folder)) {
    if (!handled.contains(file)) outcome.copied_files.push_back(file);
  }
  for (const std::string& file : outcome.copied_files) handled.insert(*Path(file).begin());
  for (const Path& entry : list_folder(source.folder)) {
    const std::string name = entry.filename();
    const bool is_output = is_folder(entry) && is_within(outcome.output, entry);
    if (!handled.contains(name) && !name.starts_with('.') && !is_output) outcome.skipped_files.push_back(name);
  }
}

int64_t disk_needed(const std::vector<Shard>& shards, const Path& source, const std::vector<std::string>& side_files) {
  int64_t bytes = kMiB;                // The config files, and the file system's own needs.
  constexpr int64_t kPerTensor = 400;  // Its entries in a header and in the index.
  for (const Shard& shard : shards) bytes += (kPerTensor * std::ssize(shard.tensors)) + shard.data_bytes();
  for (const std::string& file : side_files) bytes += File::open(source / file).size();
  return bytes;
}

// The output is claimed before any download, so that a refusal comes at once.
void check_output(const QuantizeOptions& options, const QuantizeRequest& request) {
  if (options.output.empty()) {
    throw Error({.place = "--output", .cause = "it is required", .remedy = "name a new folder"});
  }
  if (is_folder(options.model)) Staging::protect(options.model, options.output);
  if (request.text && is_file(request.text->file)) Staging::protect(request.text->file, options.output);
}

}  // namespace

Report quantize(const QuantizeOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const QuantizeRequest request(options);
  if (options.dry_run) return dry_run(options, request, resources);

  check_output(options, request);
  Staging staging(options.output, options.overwrite);
  const Checkpoint source =
      open_checkpoint(locate_model({options.model, options.revision, progress}), request.unknown());
  Staging::protect(source.folder, options.output);

  const PlannedOutput planned(request, source);
  const std::vector<ConfigFile> configs = request.layout.config_files(planned.plan, source.config.json());
  QuantizeOutcome outcome{.output = options.output, .planned = planned, .warnings = planned.warnings};
  account_for_files(source, configs, outcome);
  std::vector<Batch> batches;
  if (request.text) {
    outcome.calibration = read_windows(*request.text, source.model, source.folder, outcome.warnings);
    batches = make_batches(outcome.calibration->windows);
  }
  const int64_t spare =
      resources.store_memory(working_memory(source, workload_of(batches), resources.compute), source.inventory);
  LayerLoop loop(source, batches, resources.compute, {spare, staging.folder()});
  staging.require_space(disk_needed(planned.shards, source.folder, outcome.copied_files) + loop.spilled_bytes());

  ShardWriter writer(staging.folder(), planned.shards);
  const ResultSink write = [&](const LayerResult& result) { request.layout.write(result, writer); };
  copy_kept_tensors(planned.plan, *source.weights, write, progress);
  Quantizer quantizer(planned.plan, *source.weights, write);
  if (request.text) {
    loop.run(&quantizer, [&](const Inventory& parts) { quantizer.finish(parts); }, progress, "quantizing");
  } else {
    quantizer.finish(source.inventory, progress);
  }
  outcome.errors = quantizer.errors();
  outcome.expert_tokens = quantizer.expert_tokens();

  for (const std::string& file : outcome.copied_files) {
    make_folders((staging.folder() / file).parent_path());
    copy_contents(source.folder / file, staging.folder() / file);
  }
  writer.finish();
  for (const ConfigFile& config : configs) write_file(staging.folder() / config.name, config.text);
  staging.commit();
  return report_on(outcome);
}

}  // namespace tare
