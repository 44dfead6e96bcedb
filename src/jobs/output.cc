#include "jobs/output.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/ranks.h"
#include "base/sizes.h"
#include "io/model_files.h"
#include "jobs/option_checks.h"

namespace tare {
namespace {

SideFiles account_for_files(const Checkpoint& source, const std::vector<ConfigFile>& configs, const Path& output) {
  std::set<Path> handled(source.weight_files.begin(), source.weight_files.end());
  handled.insert(kWeightsIndexFile);
  for (const ConfigFile& config : configs) handled.insert(config.name);
  std::set<Path> stale(kRunFiles.begin(), kRunFiles.end());
  if (!source.declarations.empty()) stale.insert(kQuantizationFiles.begin(), kQuantizationFiles.end());
  SideFiles files;
  for (const Path& file : list_side_files(source.folder)) {
    if (!handled.contains(file) && !stale.contains(file)) files.copied.push_back(file);
  }
  for (const std::string& file : files.copied) handled.insert(*Path(file).begin());
  for (const Path& entry : list_folder(source.folder)) {
    const std::string name = entry.filename();
    const bool is_output = is_folder(entry) && is_within(output, entry);
    if (!handled.contains(name) && !name.starts_with('.') && !is_output) files.skipped.push_back(name);
  }
  return files;
}

int64_t disk_needed(const std::vector<Shard>& shards, const Path& source, const std::vector<std::string>& side_files) {
  int64_t bytes = kMiB;                // The config files, and the file system's own needs.
  constexpr int64_t kPerTensor = 400;  // Its entries in a header and in the index.
  for (const Shard& shard : shards) bytes += (kPerTensor * std::ssize(shard.tensors)) + shard.data_bytes();
  for (const std::string& file : side_files) bytes += File::open(source / file).size();
  return bytes;
}

}  // namespace

int64_t parse_shard_size(const std::string& option) {
  return parse_size(option.empty() ? "5GB" : option, "--shard-size");
}

const Layout& require_layout(const std::string& name) {
  const Layout* layout = find_layout(name);
  if (layout == nullptr) refuse_choice(kLayoutOption, name, layout_names());
  return *layout;
}

PlannedOutput::PlannedOutput(std::shared_ptr<const Checkpoint> checkpoint, const Layout& chosen, Plan decided,
                             int64_t shard_bytes)
    : source(std::move(checkpoint)),
      layout(chosen),
      plan(std::move(decided)),
      layout_engines(layout.engines(usage_of(plan, source->inventory))),
      shards(plan_shards(output_tensors(layout, plan), shard_bytes)),
      warnings(source->warnings) {
  warnings.insert(warnings.end(), plan.warnings.begin(), plan.warnings.end());
}

int64_t PlannedOutput::total_bytes() const {
  int64_t bytes = 0;
  for (const Shard& shard : shards) bytes += shard.data_bytes();
  return bytes;
}

void check_output(const std::string& output, std::initializer_list<std::string> inputs) {
  if (output.empty()) throw Error({.place = "--output", .cause = "it is required", .remedy = "name a new folder"});
  // On NFS, a rank that looked for the output now would remember for a minute that it is missing.
  if (!world().leads()) return;
  for (const std::string& input : inputs) {
    if (is_folder(input) || is_file(input)) Staging::protect(input, output);
  }
}

Report write_resumably(const Path& output, bool overwrite, const std::function<Report(Staging&, Resume&)>& job) {
  Staging staging(output, overwrite);
  Resume resume(staging, overwrite);
  try {
    return job(staging, resume);
  } catch (const Error& error) {
    // The same command would fail again. An earlier run's work and the trials of formats stay, since the fault may be
    // only in this command's options.
    if (error.problem().fault == Fault::kInput && !resume.is_worth_keeping()) staging.clear();
    throw;
  }
}

OutputWriter::OutputWriter(const PlannedOutput& planned, Staging& staging, Resume& resume, int64_t spilled_bytes)
    : planned_(planned),
      staging_(staging),
      configs_(config_files(planned.layout, planned.plan, planned.source->config.json())),
      side_files_(account_for_files(*planned.source, configs_, staging.output())),
      shards_(resume.open_shards(planned.shards)),
      tensors_(planned.layout, planned.plan, shards_) {
  staging.require_space(disk_needed(planned.shards, planned.source->folder, side_files_.copied) -
                        shards_.adopted_bytes() + world().sum(spilled_bytes));
  world().wait();  // Until every rank has looked at the disk.
  if (world().leads()) stage_side_files();
}

// Before the long work, so that a fault in one cannot cost it. An earlier run may have had others.
void OutputWriter::stage_side_files() const {
  for (const Path& entry : list_folder(staging_.folder())) {
    if (std::ranges::count(planned_.shards, entry.filename().native(), &Shard::file) == 0) remove_path(entry);
  }
  for (const std::string& file : side_files_.copied) {
    make_folders((staging_.folder() / file).parent_path());
    copy_contents(planned_.source->folder / file, staging_.folder() / file);
  }
}

SideFiles OutputWriter::commit() {
  if (world().leads()) {
    shards_.finish();
    for (const ConfigFile& config : configs_) write_file(staging_.folder() / config.name, config.text);
  }
  staging_.commit();
  return side_files_;
}

}  // namespace tare
