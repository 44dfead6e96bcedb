#include "io/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/lists.h"
#include "base/sizes.h"
#include "io/gguf_files.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"

namespace tare {
namespace {

std::set<std::string> model_files(const Path& folder) {
  if (is_gguf(folder)) {
    const std::vector<std::string> names = mapped<std::string>(read_gguf(folder).paths, &Path::filename);
    return {names.begin(), names.end()};
  }
  std::set<std::string> names{kWeightsIndexFile};
  for (const Path& path : list_folder(folder)) {
    if (path.extension() == ".safetensors" || path.filename().native().ends_with("config.json"))
      names.insert(path.filename());
  }
  if (is_file(folder / kWeightsIndexFile)) {
    for (const auto& [tensor, shard] : read_weight_map(folder / kWeightsIndexFile).members())
      names.insert(Path(shard.string()).lexically_normal());
  }
  std::erase_if(names, [&](const std::string& name) { return !is_inner_name(name) || !is_file(folder / name); });
  return names;
}

// A GGUF model may be given by one of its files.
Path folder_of(const Path& model) { return is_folder(model) ? model : model.parent_path(); }

void add_samples(Fingerprint& fingerprint, const Path& folder, const std::set<std::string>& names) {
  constexpr int64_t kSamples = 16;
  constexpr int64_t kSampleBytes = 4 * kKiB;
  std::vector<std::byte> sample;
  for (const std::string& name : names) {
    const File file = File::open(folder_of(folder) / name);
    const int64_t size = file.size();
    fingerprint.add(fmt::format("{} {}", name, size));
    sample.resize(std::min(size, kSampleBytes));
    for (int64_t index = 0; index < kSamples; ++index) {
      file.read((size - std::ssize(sample)) * index / (kSamples - 1), sample);
      fingerprint.add(sample);
    }
  }
}

}  // namespace

void Fingerprint::add(std::span<const std::byte> bytes) {
  const auto digest = [](const void* data, size_t size) {
    const XXH128_hash_t hash = XXH3_128bits(data, size);
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  };
  const std::string both = hex_ + digest(bytes.data(), bytes.size());
  hex_ = digest(both.data(), both.size());
}

void Fingerprint::add_file(const Path& path) {
  File::open(path).read_pieces(4 * kMiB, [&](int64_t /*offset*/, std::span<const std::byte> bytes) { add(bytes); });
}

void Fingerprint::add_contents(const Path& folder) { add_samples(*this, folder, model_files(folder)); }

void Fingerprint::add_model(const Path& folder) {
  const std::set<std::string> names = model_files(folder);
  add_samples(*this, folder, names);
  for (const std::string& name : names) add(std::to_string(File::open(folder_of(folder) / name).write_time()));
}

}  // namespace tare
