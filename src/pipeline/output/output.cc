#include "pipeline/output/output.h"

#include <algorithm>
#include <utility>

#include "base/option_errors.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "engines/safeguards.h"
#include "layouts/gguf/writer.h"

namespace tare {
namespace {

int64_t disk_needed(const std::vector<Shard>& shards) {
  int64_t bytes = kMiB;                // This covers the config files and the file system's own needs.
  constexpr int64_t kPerTensor = 400;  // A tensor has an entry in a header and in the index.
  for (const Shard& shard : shards)
    bytes += (kPerTensor * std::ssize(shard.tensors)) + std::ssize(shard.header) + shard.data_bytes();
  return bytes;
}

Usage usage_of_output(const PlannedOutput& planned) {
  Usage usage = usage_of(planned.plan, planned.layout, *planned.source);
  usage.files = std::ssize(planned.shards);
  if (planned.gguf) usage.weight_bytes = planned.total_bytes();
  return usage;
}

std::vector<ConfigFile> own_files_of(const PlannedOutput& planned, SideFileCopy& copy) {
  if (!planned.gguf) return config_files(planned.layout, planned.plan, copy.config());
  if (planned.claims.of(ollama()).verdict.answer >= Answer::kRefuses) return {};
  return {{kModelfile, planned.gguf->modelfile}};
}

ResultSink sink_into(const PlannedOutput& planned, ShardWriter& shards) {
  const auto sink_of = [](const auto& writer) {
    return [writer](const LayerResult& result) { writer->write(result); };
  };
  if (!planned.gguf) return sink_of(std::make_shared<LayoutWriter>(planned.layout, planned.plan, shards));
  const auto writer = std::make_shared<GgufWriter>(*planned.gguf, shards);
  if (world().leads()) writer->write_constants();
  return sink_of(writer);
}

}  // namespace

int64_t parse_shard_size(const std::string& option) { return option.empty() ? 0 : parse_size(option, "--shard-size"); }

const Layout& require_layout(const std::string& name) {
  const Layout* layout = find_layout(name);
  if (layout == nullptr) refuse_choice(kLayoutOption, name, layout_names());
  return *layout;
}

PlannedOutput::PlannedOutput(std::shared_ptr<const Checkpoint> checkpoint, const Layout& chosen, Plan decided,
                             int64_t shard_bytes, const Gpu* gpu)
    : source(std::move(checkpoint)),
      layout(chosen),
      plan(std::move(decided)),
      gguf(layout.is_gguf() ? std::make_shared<const GgufOutput>(plan, *source, shard_bytes) : nullptr),
      shards(gguf ? gguf->shards
                  : plan_shards(output_tensors(layout, plan), shard_bytes > 0 ? shard_bytes : kUsualShardBytes)),
      claims(usage_of_output(*this), gpu),
      warnings(source->warnings) {
  add_safeguards(plan, claims.usage);
  warnings.insert(warnings.end(), plan.warnings.begin(), plan.warnings.end());
  if (gguf) append(warnings, gguf->warnings);
}

int64_t PlannedOutput::total_bytes() const {
  int64_t bytes = 0;
  for (const Shard& shard : shards) bytes += std::ssize(shard.header) + shard.data_bytes();
  return bytes;
}

void check_output(const std::string& output, std::initializer_list<std::string> inputs) {
  if (output.empty()) refuse_option("--output", "it is required", "name a new folder");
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
    // After bad input the same command would fail again, so the staging folder is cleared. It is kept if it holds an
    // earlier run's work or measured formats, since only this command's options may be wrong. It is also kept if the
    // output is finished, and only a file of the user's is in its way.
    if (error.problem().fault == Fault::kInput && !resume.is_worth_keeping() && !staging.is_committing())
      staging.clear();
    throw;
  }
}

Path locate_source(ModelRequest request, const Staging& staging, Resume& resume) {
  const std::string owner = request.name.substr(0, request.name.find('/'));
  request.owner_is_output = world().sum(world().leads() && is_folder(owner) && staging.has_made(owner) ? 1 : 0) > 0;
  std::vector<std::string> warnings;
  request.warnings = &warnings;
  Path folder = locate_model(request);
  for (const std::string& warning : warnings) resume.warn(warning);
  refuse_gguf_source(folder);
  Staging::protect(folder, staging.output());
  resume.watch_source(folder);
  return folder;
}

OutputWriter::OutputWriter(const PlannedOutput& planned, Staging& staging, Resume& resume, int64_t spilled_bytes,
                           SideFileCopy::BasisUse basis)
    : planned_(planned),
      staging_(staging),
      resume_(resume),
      copy_(*planned.source, planned.layout, staging.output(), basis),
      configs_(own_files_of(planned, copy_)),
      first_folder_(planned.plan.distills() ? staging.scratch() / "draft" : staging.folder()),
      shards_(resume.open_shards(planned.shards, first_folder_)) {
  staging.require_space(disk_needed(planned.shards) + copy_.bytes() - shards_.adopted_bytes() +
                        world().sum(spilled_bytes));
  world().wait();  // No rank may write until every rank has checked the free space.
  sink_ = sink_into(planned, shards_);
  if (world().leads()) stage_side_files();
}

// This comes before the long work, so that an unreadable side file cannot waste it. An earlier run's copies are
// removed.
void OutputWriter::stage_side_files() {
  for (const Path& entry : list_folder(staging_.folder())) {
    if (std::ranges::count(planned_.shards, entry.filename().native(), &Shard::file) == 0) remove_path(entry);
  }
  // Users edit their Modelfile, and this shows now whether theirs is in the way.
  if (planned_.gguf && !configs_.empty()) write_file(staging_.folder() / configs_[0].name, configs_[0].text);
  copy_.stage(staging_);
  for (const std::string& warning : copy_.warnings()) resume_.warn(warning);
}

Path OutputWriter::complete_draft() {
  shards_.finish();
  for (const ConfigFile& config : configs_) write_file(first_folder_ / config.name, config.text);
  return first_folder_;
}

void OutputWriter::revise_draft(const std::function<void(const ResultSink&)>& revise) {
  ShardWriter shards(staging_.folder(), planned_.shards);
  revise(sink_into(planned_, shards));
  shards.copy_unwritten(first_folder_);
  checksums_ = shards.finish();
}

void OutputWriter::complete() {
  if (!world().leads()) return;
  if (!checksums_) checksums_ = shards_.finish();
  for (const ConfigFile& config : std::exchange(configs_, {})) write_file(staging_.folder() / config.name, config.text);
}

void OutputWriter::commit() {
  complete();
  resume_.require_unchanged_source();
  staging_.commit(checksums_.value_or(std::map<std::string, uint32_t>()));
}

}  // namespace tare
