#include "pipeline/resume/resume.h"

#include <fmt/format.h>

#include "base/ranks.h"
#include "base/stopwatch.h"
#include "io/checksum.h"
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
    std::string tensors = shard.file + shard.header;
    for (const TensorInfo& tensor : shard.tensors) {
      tensors += fmt::format("\n{} {} {}", tensor.name, dtype_name(tensor.dtype), tensor.bytes());
    }
    fingerprint.add(tensors);
  }
  return fingerprint.hex();
}

std::string fingerprint_of(const Json& state) {
  Fingerprint fingerprint;
  fingerprint.add(dump_json(state));
  return fingerprint.hex();
}

std::string checksum_text(const File& file) { return fmt::format("{:08x}", checksum_of(file)); }

// Returns the first text from any rank that is not empty.
std::string any_of_ranks(const std::string& own) {
  for (const std::string& text : world().gather(own)) {
    if (!text.empty()) return text;
  }
  return "";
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
  if (json["checksum"].exists() || json["tensor_checksums"].exists()) {
    Json rest = json.json();
    rest.erase("checksum");
    if (json["checksum"].string() != fingerprint_of(rest)) json["checksum"].fail("it is not that of the state", "");
    state_.tensor_checksums = json["tensor_checksums"].string();
    for (const Field& checksum : json["stream_checksums"].items()) state_.stream_checksums.push_back(checksum.string());
  }
  for (const auto& [name, value] : json["inputs"].members()) state_.inputs[name] = value.string();
  state_.losses = number_rows(json["losses"]);
  state_.written = json["written"].string();
  state_.layers = json["layers"].integer();
  if (state_.layers < 0) json["layers"].fail_type("0 or more");
  state_.record.append(json["record"]);
}

void Resume::write_state(const State& state) {
  require_unchanged_source();
  if (!world().leads()) return;
  Json json =
      JsonObject{{"resume_version", kResumeVersion}, {"inputs", JsonObject(state.inputs.begin(), state.inputs.end())},
                 {"losses", state.losses},           {"written", state.written},
                 {"layers", state.layers},           {"record", state.record.to_json()}};
  json["tensor_checksums"] = state.tensor_checksums;
  json["stream_checksums"] = state.stream_checksums;
  // The checksum covers the state as it will be read back, since writing changes a name that is not UTF-8.
  json["checksum"] = fingerprint_of(parsed(dump_json(json), staging_.state_file()).json());
  // The files that the state refers to must reach the disk before the state does.
  sync_folder(staging_.folder());
  sync_folder(staging_.scratch());
  replace_file(staging_.state_file(), dump_json(json));
  sync_folder(staging_.scratch());
}

void Resume::start_again(const std::string& cause, Fault fault) {
  if (!overwrite_) {
    throw Error({.fault = fault,
                 .file = staging_.output(),
                 .cause = "it holds an unfinished run " + cause,
                 .remedy = cause.starts_with("whose")
                               ? "pass --overwrite to start again"
                               : "repeat that run's command to go on, or pass --overwrite to start again"});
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

void Resume::watch_source(const Path& folder) {
  if (!source_) source_.emplace(folder);
}

void Resume::require_unchanged_source() {
  if (!source_) return;
  const std::string file = any_of_ranks(source_->changed_file().value_or(""));
  if (file.empty()) return;
  if (world().sum(is_folder(source_->folder()) ? 0 : 1) > 0) {
    throw Error({.fault = Fault::kMachine,
                 .file = source_->folder(),
                 .cause = "the source was moved or removed during the run",
                 .remedy = "run the command again with its new place, to go on from the last saved layer"});
  }
  staging_.clear();
  throw Error({.file = file,
               .cause = "it changed during the run, so the output would be a mixture of two models",
               .remedy = "run the command again once nothing writes to the source, or quantize a copy"});
}

void Resume::save_losses(std::vector<std::vector<double>> losses) {
  state_.losses = std::move(losses);
  write_state(state_);
}

bool Resume::has_shards(const std::vector<Shard>& shards) const {
  const auto saved = state_.inputs.find("plan");
  return saved != state_.inputs.end() && saved->second == fingerprint_of(shards);
}

ShardWriter& Resume::open_shards(const std::vector<Shard>& shards, const Path& folder) {
  require_same("plan", fingerprint_of(shards));
  size_t tensors = 0;
  for (const Shard& shard : shards) tensors += shard.tensors.size();
  if (!state_.written.empty() && state_.written.size() != tensors) start_again("whose state is damaged");
  if (!state_.written.empty()) {
    const std::string damage = any_of_ranks(adopt_saved_work(shards, folder));
    if (damage.empty()) return *shards_;
    start_again(fmt::format("whose work is damaged ({})", damage), Fault::kMachine);
  }
  if (world().leads()) {
    make_folders(folder);
    shards_ = std::make_unique<ShardWriter>(folder, shards, true);
    sync_folder(folder);
  }
  world().wait();
  if (!world().leads()) shards_ = std::make_unique<ShardWriter>(folder, shards, false);
  return *shards_;
}

// Returns what is damaged, if anything. The first rank reads the tensors, and each its own activations.
std::string Resume::adopt_saved_work(const std::vector<Shard>& shards, const Path& folder) {
  const auto name_of = [&](const Path& file) { return file.lexically_relative(staging_.output()).string(); };
  std::string damage;
  std::string stored;
  try {
    shards_ = std::make_unique<ShardWriter>(folder, shards, false);
    if (world().leads()) stored = shards_->read_checksums(state_.written);
  } catch (const Error& error) {
    damage = fmt::format("{}: {}", name_of(error.problem().file), error.problem().cause);
  }
  stored = world().gather(stored)[0];
  if (!damage.empty() || stored.empty()) return damage;
  if (!state_.tensor_checksums.empty() && stored != state_.tensor_checksums) {
    return name_of(folder) + ": a finished tensor has the wrong checksum";
  }
  shards_->adopt(state_.written, stored);
  if (world().index() >= std::ssize(state_.stream_checksums)) return "";
  const Path streams = streams_file(state_.layers);
  if (is_file(streams) && checksum_text(File::open(streams)) == state_.stream_checksums[world().index()]) return "";
  return name_of(streams) + ": these saved activations are missing, or have the wrong size or checksum";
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

void Resume::merge(const RoundingRecord& news) {
  for (const std::string& text : world().gather(dump_json(news.to_json())))
    state_.record.append(parsed(text, "a rank"));
}

void Resume::settle(const RoundingRecord& news) {
  const std::vector<std::string> marks = world().gather(shards_->sync());
  const std::vector<std::string> checksums = world().gather(shards_->checksums());
  for (size_t rank = 0; rank < marks.size(); ++rank) shards_->adopt(marks[rank], checksums[rank]);
  state_.written = shards_->sync();
  state_.tensor_checksums = shards_->checksums();
  merge(news);
}

File Resume::write_streams(int64_t layers, std::span<ActivationStore* const> streams) {
  File file = File::create(streams_file(layers));
  int64_t offset = 0;
  uint32_t checksum = 0;
  for (const ActivationStore* stream : streams) {
    checksum = checksum_share(checksum, stream->bytes()) ^ stream->save(stream->batches().size(), file, offset);
    offset += stream->bytes();
  }
  state_.stream_checksums = world().gather(fmt::format("{:08x}", checksum));
  return file;
}

void Resume::complete_save() {
  if (!unsynced_) return;
  const Unsynced save = *std::exchange(unsynced_, std::nullopt);
  const double seconds = seconds_of([&] {
    save.streams.sync();
    save.streams.evict(0, save.streams.size());
    world().wait();
    write_state(save.state);
  });
  schedule_.record(save.streams.size(), save.seconds + seconds);
  remove_streams_but(save.state.layers);
}

void Resume::save_all(int64_t layers) {
  complete_save();
  state_.layers = layers;
  state_.stream_checksums.clear();
  write_state(state_);
  remove_streams_but(layers);
}

void Resume::remove_streams_but(int64_t layers) const {
  if (!world().leads()) return;
  const std::string current = fmt::format("{}{}-", kStreams, layers);
  for (const Path& entry : list_folder(staging_.scratch())) {
    const std::string name = entry.filename();
    if (name.starts_with(kStreams) && !name.starts_with(current)) remove_path(entry);
  }
}

void Resume::save(const RoundingRecord& news, int64_t layers, std::span<ActivationStore* const> streams) {
  // A save takes time in proportion to all tensors, so one for every layer would make a job quadratic. With many
  // tensors, saves are therefore spaced out to take a twentieth of the processor's time at most.
  constexpr size_t kFewTensors = 1000;
  constexpr int kWorkPerSave = 20;
  complete_save();
  int64_t bytes = 0;
  for (const ActivationStore* stream : streams) bytes += stream->bytes();
  const bool is_due = (state_.written.size() <= kFewTensors || std::clock() >= next_save_) && schedule_.is_due(bytes);
  // A rank with little text must not hurry the others.
  if (world().sum(is_due ? 0 : 1) > 0) {
    merge(news);
    state_.layers = layers;
    return;
  }
  std::optional<File> file;
  const double seconds = seconds_of([&] {
    if (!streams.empty()) file = write_streams(layers, streams);
    const std::clock_t start = std::clock();
    settle(news);
    state_.layers = layers;
    if (!file) write_state(state_);
    next_save_ = start + (kWorkPerSave * (std::clock() - start));
  });
  if (file) unsynced_ = {state_, *std::move(file), seconds};
  if (world().sum(bytes > SaveSchedule::kFewBytes ? 1 : 0) == 0) complete_save();
}

}  // namespace tare
