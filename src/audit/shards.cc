// Checks a checkpoint's shards against their index, and opens what can be read.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "audit/checks.h"
#include "io/field.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"

namespace tare {
namespace {

bool is_shard_name(const std::string& name) { return name.starts_with("model") && name.ends_with(".safetensors"); }

class ShardAudit {
 public:
  ShardAudit(const Path& folder, Findings& findings)
      : findings_(findings), index_(folder / kWeightsIndexFile), tensors_(folder) {}

  void read_index() {
    const Field index = Field::read(file_in_model(tensors_.folder(), kWeightsIndexFile), 256 * kMiB);
    for (const auto& [tensor, shard] : index["weight_map"].members()) {
      shard_of_[tensor] = shard.string();
      first_in_.try_emplace(shard.string(), tensor);
    }
    declared_bytes_ = index["metadata"]["total_size"].integer_or(-1);
  }

  TensorSet read_files(bool has_index) {
    for (const auto& [shard, tensor] : first_in_) add_indexed(shard, tensor);
    for (const Path& path : list_folder(tensors_.folder())) {
      const std::string name = path.filename();
      if (path.extension() == ".safetensors" && !first_in_.contains(name)) add_other(path, has_index);
    }
    if (has_index) compare_with_index();
    return std::move(tensors_);
  }

 private:
  void add(const std::string& shard) {
    const bool read = findings_.attempt([&] {
      const Path path = file_in_model(tensors_.folder(), shard);
      for (auto& [info, reader] : read_shard(path)) {
        data_bytes_ += info.bytes();
        if (const TensorInfo* duplicate = tensors_.find(info.name)) {
          findings_.error(info, fmt::format("it is stored a second time, in {}", file_name(duplicate->file)));
        } else {
          tensors_.add(std::move(info), std::move(reader));
        }
      }
      file_bytes_ += File::open(path).size();
    });
    if (!read) unread_.insert(shard);
  }

  void add_indexed(const std::string& shard, const std::string& tensor) {
    if (path_exists(tensors_.folder() / shard)) return add(shard);
    unread_.insert(shard);
    findings_.error(tensors_.folder() / shard, tensor,
                    fmt::format("this shard is missing, but {} names it", kWeightsIndexFile));
  }

  void add_other(const Path& path, bool has_index) {
    const std::string name = path.filename();
    if (!is_shard_name(name)) return findings_.skip(name, "it is no part of this checkpoint's weights");
    if (has_index) {
      findings_.error(
          path, "",
          fmt::format("{} does not name this file, and engines differ in whether they load it", kWeightsIndexFile));
    }
    add(name);
  }

  void compare_with_index() {
    for (const TensorInfo& tensor : tensors_.tensors()) {
      const auto shard = shard_of_.find(tensor.name);
      if (shard == shard_of_.end()) {
        findings_.error(tensor, fmt::format("{} does not list it", kWeightsIndexFile));
      } else if (tensors_.folder() / shard->second != tensor.file) {
        findings_.error(tensor,
                        fmt::format("{} puts it in {}, but it is in this file", kWeightsIndexFile, shard->second));
      }
    }
    for (const auto& [name, shard] : shard_of_) {
      if (tensors_.find(name) != nullptr || unread_.contains(shard)) continue;
      findings_.error(tensors_.folder() / shard, name,
                      fmt::format("{} puts it in this shard, but no shard holds it", kWeightsIndexFile));
    }
    // Some writers count the headers too.
    if (unread_.empty() && declared_bytes_ >= 0 && declared_bytes_ != data_bytes_ && declared_bytes_ != file_bytes_) {
      findings_.error(index_, "",
                      fmt::format("its total_size is {}, but the shards hold {} bytes", declared_bytes_, data_bytes_));
    }
  }

  Findings& findings_;
  Path index_;
  TensorSet tensors_;
  std::map<std::string, std::string> shard_of_;
  std::map<std::string, std::string> first_in_;  // A tensor of each shard, to name it by.
  std::set<std::string> unread_;
  int64_t declared_bytes_ = -1;
  int64_t data_bytes_ = 0;
  int64_t file_bytes_ = 0;
};

// Works as read_shards does, but records every disagreement between the index and the files, and goes on.
TensorSet audit_shards(const Path& folder, Findings& findings) {
  ShardAudit audit(folder, findings);
  if (path_exists(folder / kWeightsIndexFile)) return audit.read_files(findings.attempt([&] { audit.read_index(); }));
  const auto is_shard = [](const Path& path) { return is_shard_name(path.filename()); };
  if (std::ranges::none_of(list_folder(folder), is_shard)) return read_shards(folder);  // It throws, and says why.
  if (!path_exists(folder / kSingleWeightsFile)) {
    findings.error(folder / kWeightsIndexFile, "", "it is missing, but the folder has shards");
  }
  return audit.read_files(false);
}

}  // namespace

std::optional<Checkpoint> open_for_audit(const Path& folder, Findings& findings) {
  Field config = read_config(folder);
  TensorSet tensors = audit_shards(folder, findings);
  try {
    return open_checkpoint(std::move(config), std::move(tensors),
                           {.unknown = Unknown::kTolerate, .complain = findings.complain()});
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput || error.problem().place.ends_with("quant_method")) throw;
    findings.complain()(error.problem());
    findings.skip("everything but the shards and their index", "the checkpoint cannot be opened");
    return std::nullopt;
  }
}

}  // namespace tare
