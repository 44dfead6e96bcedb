#include "io/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace tare {

void Fingerprint::add(std::span<const std::byte> bytes) {
  const auto digest = [](const void* data, size_t size) {
    const XXH128_hash_t hash = XXH3_128bits(data, size);
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  };
  const std::string both = hex_ + digest(bytes.data(), bytes.size());
  hex_ = digest(both.data(), both.size());
}

void Fingerprint::add_file(const Path& path) {
  const File file = File::open(path);
  add(fmt::format("{} {} {}", real_path(path).native(), file.size(), file.change_time()));
}

void Fingerprint::add_model(const Path& folder) {
  for (const Path& path : list_folder(folder)) {
    if (is_file(path) && (path.extension() == ".safetensors" || path.filename().native().ends_with("config.json")))
      add_file(path);
  }
}

}  // namespace tare
