#include "io/shard_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/sizes.h"
#include "base/threads.h"
#include "io/model_files.h"
#include "io/safetensors.h"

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

void add_file(const Path& path, TensorSet& tensors) {
  for (auto& [info, read] : read_shard(path)) tensors.add(std::move(info), std::move(read));
}

void add_shards(const Field& weight_map, bool has_single, TensorSet& tensors) {
  std::map<std::string, Path> shards;
  for (const auto& [tensor, shard] : weight_map.members()) shards.try_emplace(shard.string());
  for (auto& [name, path] : shards) {
    path = file_in_model(tensors.folder(), name);
    if (!path_exists(path)) {
      throw Error({.file = path,
                   .cause = fmt::format("this shard is missing, but {} names it", kWeightsIndexFile),
                   .remedy = "finish the download, or copy the shard here"});
    }
    add_file(path, tensors);
  }
  require_true_index(weight_map, tensors, has_single, [&](const std::string& name) { return shards.at(name); });
}

}  // namespace

std::vector<TensorSet::Tensor> read_shard(const Path& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  std::vector<TensorSet::Tensor> tensors;
  for (StoredTensor& tensor : read_header(*file)) {
    tensors.emplace_back(std::move(tensor.info),
                         [file, start = tensor.offset](int64_t offset, std::span<std::byte> bytes) {
                           parallel_for(std::ssize(bytes), kMiB / 8, [&](int64_t begin, int64_t end) {
                             file->read(start + offset + begin, bytes.subspan(begin, end - begin));
                           });
                         });
  }
  return tensors;
}

TensorSet read_shards(const Path& folder) {
  TensorSet tensors(folder);
  const bool single = path_exists(folder / kSingleWeightsFile);
  if (path_exists(folder / kWeightsIndexFile)) {
    add_shards(read_weight_map(file_in_model(folder, kWeightsIndexFile)), single, tensors);
  } else if (single) {
    add_file(file_in_model(folder, kSingleWeightsFile), tensors);
  } else {
    refuse_without_weights(folder);
  }
  return tensors;
}

Field read_weight_map(const Path& index) { return Field::read(index, 256 * kMiB)["weight_map"]; }

void require_true_index(const Field& weight_map, const TensorSet& tensors, bool has_single,
                        const std::function<Path(const std::string&)>& file_of) {
  bool names_single = false;
  for (const auto& [name, shard] : weight_map.members()) {
    names_single = names_single || shard.string() == kSingleWeightsFile;
    const TensorInfo* tensor = tensors.find(name);
    const Path file = file_of(shard.string());
    if (tensor != nullptr && tensor->file == file.native()) continue;
    throw Error({.file = file,
                 .place = name,
                 .cause = fmt::format("{} puts it in this shard, but it is not there", kWeightsIndexFile),
                 .remedy = "take the index and all shards from one revision of the model"});
  }
  // Where both exist, vLLM follows the index and transformers the single file, so neither can be assumed.
  if (has_single && !names_single) {
    throw Error({.file = tensors.folder(),
                 .cause = fmt::format("it has both {} and an index of other shards", kSingleWeightsFile),
                 .remedy = "remove whichever is left from an earlier save"});
  }
}

bool has_weights(const Path& folder) {
  return std::ranges::any_of(list_folder(folder), [](const Path& entry) {
    return entry.extension() == ".safetensors" || entry.filename().native().starts_with("pytorch_model");
  });
}

}  // namespace tare
