#include "pipeline/resume/source_watch.h"

#include "io/file_kinds.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"
#include "io/side_files.h"
#include "layouts/layout.h"

namespace tare {

FileStamp::FileStamp(const Path& path) {
  if (!is_file(path)) return;
  const File file = File::open(path);
  size_ = file.size();
  write_time_ = file.write_time();
  change_time_ = file.change_time();
  std::error_code ignored;
  links_ = std::filesystem::hard_link_count(path, ignored);
  permissions_ = std::filesystem::status(path, ignored).permissions();
}

// `cp -p` and `rsync --inplace` can put the time of writing back, but not the time of change. A new link or new
// permissions move that too, and leave the contents alone.
bool FileStamp::same_as(const FileStamp& other) const {
  return size_ == other.size_ && write_time_ == other.write_time_ &&
         (change_time_ == other.change_time_ || links_ != other.links_ || permissions_ != other.permissions_);
}

SourceWatch::SourceWatch(Path folder) : folder_(std::move(folder)) {
  const auto watch = [&](const std::string& name, bool may_go) {
    if (is_inner_name(name) && !files_.contains(name)) files_.emplace(name, Watched{FileStamp(folder_ / name), may_go});
  };
  for (const char* name : {kConfigFile, kWeightsIndexFile, kSingleWeightsFile}) watch(name, false);
  for (const auto name : names_in_all_layouts(&LayoutTraits::config_files)) watch(std::string(name), false);
  if (is_file(folder_ / kWeightsIndexFile)) {
    const Field weight_map = read_weight_map(file_in_model(folder_, kWeightsIndexFile));
    for (const auto& [tensor, shard] : weight_map.members()) watch(Path(shard.string()).lexically_normal(), false);
  }
  for (const Path& file : list_side_files(folder_)) {
    if (!is_document(file.filename().native())) watch(file, true);
  }
}

std::optional<Path> SourceWatch::changed_file() {
  for (auto& [name, watched] : files_) {
    const FileStamp now(folder_ / name);
    if (watched.may_go && !now.exists()) continue;
    if (!now.same_as(watched.stamp)) return folder_ / name;
    watched.stamp = now;
  }
  return std::nullopt;
}

}  // namespace tare
