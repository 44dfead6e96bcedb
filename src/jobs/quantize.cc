#include <set>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/hub.h"
#include "io/model_files.h"
#include "jobs/quantize_report.h"
#include "jobs/setup.h"
#include "layouts/checkpoint.h"
#include "layouts/modelopt/modelopt.h"
#include "pipeline/kept_tensors.h"
#include "pipeline/layer_loop.h"
#include "pipeline/quantizer.h"
#include "pipeline/staging.h"
#include "tare/tare.h"

namespace tare {
namespace {

constexpr std::string_view kDefaultShardSize = "5GB";

Recipe read_recipe(const QuantizeOptions& options) {
  Recipe recipe{.scheme = find_scheme(options.algo),
                .method = find_method(options.method.empty() ? "best" : options.method)};
  if (recipe.scheme == nullptr) refuse_choice("--algo", options.algo, scheme_names());
  if (recipe.method == nullptr) refuse_choice("--method", options.method, method_names());
  if (!options.kv_cache.empty()) {
    recipe.cache = find_cache_scheme(options.kv_cache);
    if (recipe.cache == nullptr) refuse_choice("--kv-cache", options.kv_cache, cache_scheme_names());
  }
  for (const std::string& pattern : options.exclude) recipe.exclude.emplace_back(pattern);
  return recipe;
}

const Layout& choose_layout(const std::string& name) {
  const Layout& layout = modelopt::layout();
  if (!name.empty() && lower_case(name) != layout.name()) refuse_choice("--layout", name, std::string(layout.name()));
  return layout;
}

// Sorts the source's entries into those that are copied and those that are neither that nor rewritten.
void account_for_files(const Checkpoint& source, const std::vector<ConfigFile>& configs, QuantizeOutcome& outcome) {
  std::set<Path> handled{kWeightsIndexFile};
  for (const ConfigFile& config : configs) handled.insert(config.name);
  for (const TensorInfo& tensor : source.weights->tensors()) handled.insert(Path(tensor.file).filename());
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
  int64_t bytes = kMiB;  // The config files, and the file system's own needs.
  for (const Shard& shard : shards) bytes += (2 * std::ssize(shard.header)) + shard.data_bytes();  // With the index.
  for (const std::string& file : side_files) bytes += File::open(source / file).size();
  return bytes;
}

}  // namespace

Report quantize(const QuantizeOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const Recipe recipe = read_recipe(options);
  const Layout& layout = choose_layout(options.layout);
  const int64_t shard_bytes =
      parse_size(options.shard_size.empty() ? kDefaultShardSize : options.shard_size, "--shard-size");
  const bool calibrated = lower_case(options.calib) != "none";
  const TextOptions text{.file = calibrated ? options.calib : "",
                         .builtin = BuiltinText::kCalibration,
                         .samples = options.calib_samples,
                         .default_samples = 128,
                         .samples_option = "--calib-samples",
                         .length = options.calib_length,
                         .length_option = "--calib-length"};
  text.check();
  if (options.output.empty())
    throw Error({.place = "--output", .cause = "it is required", .remedy = "name a new folder"});

  // The output is claimed before any download, so that a refusal comes at once.
  if (is_folder(options.model)) Staging::protect(options.model, options.output);
  if (is_file(text.file)) Staging::protect(text.file, options.output);
  Staging staging(options.output, options.overwrite);
  const Checkpoint source = open_checkpoint(locate_model({options.model, options.revision, progress}));
  Staging::protect(source.folder, options.output);

  const Plan plan = make_plan(recipe, source.inventory, *source.weights);
  const std::vector<Shard> shards = plan_shards(layout.tensors(plan), shard_bytes);
  const std::vector<ConfigFile> configs = layout.config_files(plan, source.config.json());
  QuantizeOutcome outcome{.output = options.output,
                          .source = source,
                          .plan = plan,
                          .layout = layout,
                          .shards = shards,
                          .warnings = plan.warnings};
  account_for_files(source, configs, outcome);
  std::vector<Batch> batches;
  if (calibrated) {
    outcome.calibration = read_windows(text, source.model, source.folder, outcome.warnings);
    batches = make_batches(outcome.calibration->windows);
  }
  const int64_t working = LayerLoop::working_memory(source.model, batches, resources.compute);
  LayerLoop loop(source, batches, resources.compute,
                 {resources.store_memory(working, source.inventory), staging.folder()});
  staging.require_space(disk_needed(shards, source.folder, outcome.copied_files) + loop.store().spilled_bytes());

  ShardWriter writer(staging.folder(), shards);
  const ResultSink write = [&](const LayerResult& result) { layout.write(result, writer); };
  copy_kept_tensors(plan, *source.weights, write, progress);
  Quantizer quantizer(plan, *source.weights, write);
  loop.run(&quantizer, [&](const Inventory& parts) { quantizer.finish_branch(parts); }, progress, "quantizing");
  outcome.errors = quantizer.errors();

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
