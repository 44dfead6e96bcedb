#include "io/shard_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "io/field.h"
#include "io/model_files.h"

namespace tare {
namespace {

[[noreturn]] void refuse_without_weights(const Path& folder) {
  for (const Path& path : list_folder(folder)) {
    const std::string name = path.filename();
    refuse_pickled_weights(folder, name);
    if (name.starts_with("model-") && name.ends_with(".safetensors")) {
      throw Error({.file = folder / kWeightsIndexFile,
                   .cause = fmt::format("it is missing, but the folder has shards such as {}", name),
                   .remedy = "download the index too"});
    }
  }
  throw Error({.file = folder,
               .cause = fmt::format("it has neither {} nor {}", kSingleWeightsFile, kWeightsIndexFile),
               .remedy = "give a folder with the model's weights, as save_pretrained writes them"});
}

}  // namespace

ShardReader::ShardReader(const Path& folder) : folder_(folder) {
  // Where both exist, vLLM follows the index and transformers the single file, so neither can be assumed.
  const bool single = path_exists(folder / kSingleWeightsFile);
  if (path_exists(folder / kWeightsIndexFile)) {
    add_shards(file_in_model(folder, kWeightsIndexFile));
    const auto is_single = [&](const File& file) { return file.path().filename() == kSingleWeightsFile; };
    if (single && std::ranges::none_of(files_, is_single)) {
      throw Error({.file = folder,
                   .cause = fmt::format("it has both {} and an index of other shards", kSingleWeightsFile),
                   .remedy = "remove whichever is left from an earlier save"});
    }
  } else if (single) {
    add_file(file_in_model(folder, kSingleWeightsFile));
  } else {
    refuse_without_weights(folder);
  }
}

void ShardReader::add_shards(const Path& index_path) {
  const auto entries = Field::read(index_path, 256 * kMiB)["weight_map"].members();
  std::map<std::string, Path> shards;
  for (const auto& [tensor, shard] : entries) shards.try_emplace(shard.string());
  for (auto& [name, path] : shards) {
    path = file_in_model(folder_, name);
    if (!path_exists(path)) {
      throw Error({.file = path,
                   .cause = fmt::format("this shard is missing, but {} names it", kWeightsIndexFile),
                   .remedy = "finish the download, or copy the shard here"});
    }
    add_file(path);
  }
  for (const auto& [name, shard] : entries) {
    const TensorInfo* tensor = find(name);
    if (tensor == nullptr || tensor->file != shards.at(shard.string()).native()) {
      throw Error({.file = shards.at(shard.string()),
                   .place = name,
                   .cause = fmt::format("{} puts it in this shard, but it is not there", kWeightsIndexFile),
                   .remedy = "take the index and all shards from one revision of the model"});
    }
  }
}

void ShardReader::add_file(const Path& path) {
  files_.push_back(File::open(path));
  for (StoredTensor& tensor : read_header(files_.back())) {
    tensors_.push_back(std::move(tensor.info));
    locations_.push_back({files_.size() - 1, tensor.offset});
    index_name(tensors_.size() - 1);
  }
}

void ShardReader::index_name(size_t tensor) {
  const auto [entry, added] = by_name_.emplace(tensors_[tensor].name, tensor);
  if (added) return;
  throw Error({.file = tensors_[tensor].file,
               .place = tensors_[tensor].name,
               .cause = fmt::format("it is stored a second time, in {}", tensors_[entry->second].file),
               .remedy = "take all shards from one revision of the model"});
}

const TensorInfo* ShardReader::find(const std::string& name) const {
  const auto entry = by_name_.find(name);
  return entry != by_name_.end() ? &tensors_[entry->second] : nullptr;
}

void ShardReader::read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const {
  const size_t tensor = by_name_.at(name);
  expect(offset >= 0 && offset + std::ssize(bytes) <= tensors_[tensor].bytes());
  const Location& location = locations_[tensor];
  parallel_for(std::ssize(bytes), kMiB / 2, [&](int64_t begin, int64_t end) {
    files_[location.file].read(location.offset + offset + begin, bytes.subspan(begin, end - begin));
  });
}

void ShardReader::rename(const std::function<std::string(const std::string&)>& new_name) {
  by_name_.clear();
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    tensors_[tensor].name = new_name(tensors_[tensor].name);
    index_name(tensor);
  }
}

}  // namespace tare
