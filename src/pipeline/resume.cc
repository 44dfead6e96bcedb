#include "pipeline/resume.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/ranks.h"
#include "io/fingerprint.h"

namespace tare {
namespace {

constexpr int64_t kResumeVersion = 1;
constexpr std::string_view kStreams = "streams-";

Field parsed(const std::string& text, const std::string& file) {
  return {parse_json(text, JsonSyntax::kStrict, file), file};
}

std::string fingerprint_of(const std::vector<Shard>& shards) {
  Fingerprint fingerprint;
  for (const Shard& shard : shards) {
    std::string tensors = shard.file;
    for (const TensorInfo& tensor : shard.tensors) {
      tensors += fmt::format("\n{} {} {}", tensor.name, dtype_name(tensor.dtype), tensor.bytes());
    }
    fingerprint.add(tensors);
  }
  return fingerprint.hex();
}

}  // namespace

Resume::Resume(Staging& staging, bool overwrite) : staging_(staging), overwrite_(overwrite) {
  const bool found = world().leads() && is_file(staging.state_file());
  const std::string text = world().gather(found ? read_file(staging.state_file(), kGiB) + "\n" : "")[0];
  if (text.empty()) return;
  resumed_ = true;
  try {
    read_state(text);
  } catch (const Error& error) {
    start_again(fmt::format("whose state cannot be read ({}: {})", error.problem().place, error.problem().cause));
  }
}

void Resume::read_state(const std::string& text) {
  const Field json = parsed(text, staging_.state_file());
  if (json["resume_version"].integer() != kResumeVersion) json["resume_version"].fail_type("1 in this release");
  for (const auto& [name, value] : json["inputs"].members()) state_.inputs[name] = value.string();
  state_.losses = number_rows(json["losses"]);
  state_.written = json["written"].string();
  state_.layers = json["layers"].integer();
  if (state_.layers < 0) json["layers"].fail_type("0 or more");
  state_.record.append(json["record"]);
}

void Resume::write_state() const {
  if (!world().leads()) return;
  const Json json = Json::Object{
      {"resume_version", kResumeVersion}, {"inputs", Json::Object(state_.inputs.begin(), state_.inputs.end())},
      {"losses", state_.losses},          {"written", state_.written},
      {"layers", state_.layers},          {"record", state_.record.to_json()}};
  // The files that it speaks of must have their names on the disk before it does.
  sync_folder(staging_.folder());
  sync_folder(staging_.scratch());
  replace_file(staging_.state_file(), json.dump());
  sync_folder(staging_.scratch());
}

void Resume::start_again(const std::string& cause) {
  if (!overwrite_) {
    throw Error({.file = staging_.output(),
                 .cause = "it holds an unfinished run " + cause,
                 .remedy = "repeat that run's command to go on, or pass --overwrite to start again"});
  }
  warn("--overwrite has dropped an unfinished run " + cause);
  staging_.clear();
  world().wait();
  state_ = {.inputs = inputs_};
  resumed_ = false;
}

bool Resume::note(const std::string& name, const std::string& fingerprint) {
  const std::string& own = inputs_[name] = world().gather(fingerprint)[0];
  return state_.inputs.emplace(name, own).first->second == own;
}

void Resume::require_same(const std::string& name, const std::string& fingerprint) {
  world().require_alike(name, fingerprint);
  if (!note(name, fingerprint)) start_again("with a different " + name);
}

void Resume::save_losses(std::vector<std::vector<double>> losses) {
  state_.losses = std::move(losses);
  write_state();
}

ShardWriter& Resume::open_shards(const std::vector<Shard>& shards) {
  require_same("plan", fingerprint_of(shards));
  size_t tensors = 0;
  for (const Shard& shard : shards) tensors += shard.tensors.size();
  if (!state_.written.empty() && state_.written.size() != tensors) start_again("whose state is damaged");
  if (world().leads()) shards_ = std::make_unique<ShardWriter>(staging_.folder(), shards, state_.written.empty());
  world().wait();
  if (!world().leads()) shards_ = std::make_unique<ShardWriter>(staging_.folder(), shards, false);
  if (!state_.written.empty()) shards_->adopt(state_.written);
  return *shards_;
}

Path Resume::streams_file(int64_t layers) const {
  return staging_.scratch() / fmt::format("{}{}-{}", kStreams, layers, world().index());
}

void Resume::load_streams(std::span<ActivationStore* const> streams) const {
  const Path path = streams_file(state_.layers);
  int64_t size = 0;
  for (const ActivationStore* stream : streams) size += stream->bytes();
  if (!is_file(path) || File::open(path).size() != size) {
    throw Error({.fault = Fault::kMachine,
                 .file = path,
                 .cause = "these saved activations are missing, or have the wrong size",
                 .remedy = fmt::format("remove {} to start again", staging_.scratch().parent_path().string())});
  }
  const File file = File::open(path);
  int64_t offset = 0;
  for (ActivationStore* stream : streams) {
    stream->load(stream->batches().size(), file, offset);
    offset += stream->bytes();
  }
}

void Resume::settle(const RoundingRecord& news) {
  for (const std::string& marks : world().gather(shards_->sync())) shards_->adopt(marks);
  state_.written = shards_->sync();
  for (const std::string& text : world().gather(news.to_json().dump())) state_.record.append(parsed(text, "a rank"));
}

void Resume::save(const RoundingRecord& news, int64_t layers, std::span<ActivationStore* const> streams) {
  if (!streams.empty()) {
    const File file = File::create(streams_file(layers));
    int64_t offset = 0;
    for (ActivationStore* stream : streams) {
      stream->save(stream->batches().size(), file, offset);
      offset += stream->bytes();
    }
    file.sync();
    file.evict(0, offset);
  }
  settle(news);
  state_.layers = layers;
  write_state();
  if (!world().leads()) return;
  const std::string current = fmt::format("{}{}-", kStreams, layers);
  for (const Path& entry : list_folder(staging_.scratch())) {
    const std::string name = entry.filename();
    if (!streams.empty() && name.starts_with(kStreams) && !name.starts_with(current)) remove_path(entry);
  }
}

}  // namespace tare
