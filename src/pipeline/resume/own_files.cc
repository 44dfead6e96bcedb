#include "pipeline/resume/own_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "io/checksum.h"
#include "io/field.h"
#include "io/file_kinds.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/side_files.h"
#include "layouts/layout.h"

namespace tare {
namespace {

constexpr int64_t kManifestVersion = 1;

std::set<std::string> listed_files(const Path& output) {
  const Field manifest = Field::read(output / kManifestFile);
  if (manifest["manifest_version"].integer() != kManifestVersion) manifest["manifest_version"].fail_type("1");
  std::set<std::string> names;
  for (const auto& [name, entry] : manifest["files"].members()) {
    if (!is_plain_file(output, name)) continue;
    const File file = File::open(output / name);
    if (file.size() == entry["size"].integer() && checksum_of(file) == entry["crc32"].integer()) names.insert(name);
  }
  return names;
}

// What the safetensors files at the top of a folder say of their writer.
struct WeightFiles {
  std::set<std::string> files;
  int64_t bytes = 0;
  int64_t first_written = INT64_MAX;
  int64_t last_written = 0;
  bool has_own_headers = true;  // The headers are byte for byte those that tare would write.
  bool has_own_order = false;   // The safetensors library sorts the tensors of a type by name, and tare does not.

  void add(const Path& path) {
    const File file = File::open(path);
    files.insert(path.filename());
    first_written = std::min(first_written, file.write_time());
    last_written = std::max(last_written, file.write_time());
    std::vector<StoredTensor> tensors = read_header(file);
    std::map<DType, std::string> previous;
    for (const StoredTensor& tensor : tensors) {
      bytes += tensor.info.bytes();
      has_own_order = has_own_order || tensor.info.name < previous[tensor.info.dtype];
      previous[tensor.info.dtype] = tensor.info.name;
    }
    const std::string header = lay_out_header(tensors);
    has_own_headers = has_own_headers && read_start(path, std::ssize(header)) == header;
  }
};

// Release 0.1 wrote no manifest, and a copy may have lost its own. `quantize` left a report that names the side files.
// `convert` left no mark, so its output is recognized by its headers, and only if it is quantized: floats may be the
// only copy.
std::set<std::string> unlisted_files(const Path& output) {
  WeightFiles weights;
  for (const Path& entry : list_folder(output)) {
    const std::string name = entry.filename();
    if (is_safetensors_part(name) && name != kWeightsIndexFile && is_plain_file(output, name)) weights.add(entry);
  }
  if (weights.files.empty() || !weights.has_own_headers) return {};
  std::vector<Path> side_files;
  if (is_file(output / kReportFile)) {
    const Field report = Field::read(output / kReportFile, 256 * kMiB);
    const bool is_newer = weights.last_written > File::open(output / kReportFile).write_time();
    if (report["total_size"].integer() != weights.bytes || (is_newer && !weights.has_own_order)) return {};
    for (const Field& name : report["copied_files"].items()) side_files.emplace_back(name.string());
  } else {
    const Field quantization = Field::read(output / kConfigFile)["quantization_config"];
    const bool is_quantized = quantization.present() || is_file(output / "quantize_config.json");
    if (!is_quantized || !(weights.has_own_order || quantization["producer"]["name"].string_or("") == "tare"))
      return {};
    side_files = list_side_files(output);
    // A file that the user has moved in may keep an old modification time.
    const int64_t committed = File::open(output / kConfigFile).change_time();
    std::erase_if(side_files, [&](const Path& file) { return File::open(output / file).change_time() > committed; });
  }
  std::set<std::string> names = weights.files;
  for (const char* name : {kConfigFile, kWeightsIndexFile, "hf_quant_config.json", "quantize_config.json"}) {
    if (is_plain_file(output, name)) names.insert(name);
  }
  // Side files are copied before the weights are finished, so a later one has been edited or added.
  for (const Path& file : side_files) {
    if (is_plain_file(output, file) && File::open(output / file).write_time() <= weights.first_written)
      names.insert(file);
  }
  return names;
}

// Release 0.1 sealed nothing, so its files are recognized by how they start.
bool is_own_run_file(const Path& output, const std::string& name, bool has_manifest) {
  if (!is_plain_file(output, name)) return false;
  if (name == kReportFile || name == kReportPage) return true;
  const std::string text = read_start(output / name, 16 * kMiB);
  if (has_manifest || name == kModelCard) return is_sealed(name, text);
  if (name == kMixRecipeFile) return text.starts_with("recipe_version: 1\nquant_algo: MIXED_PRECISION\nrules:\n");
  return text.starts_with("## Quantization\n") && text.find(" tare ") != std::string::npos;
}

}  // namespace

std::vector<std::string> files_below(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& entry : list_folder(folder)) {
    if (!is_folder(entry)) {
      names.push_back(entry.filename());
      continue;
    }
    for (const std::string& name : files_below(entry)) names.push_back(entry.filename() / name);
  }
  return names;
}

void write_manifest(const Path& folder, const std::map<std::string, uint32_t>& checksums) {
  JsonObject files;
  for (const std::string& name : files_below(folder)) {
    if (name == kManifestFile || std::ranges::count(kRunFiles, name) > 0) continue;
    const File file = File::open(folder / name);
    const uint32_t checksum = checksums.contains(name) ? checksums.at(name) : checksum_of(file);
    files.emplace_back(name, JsonObject{{"size", file.size()}, {"crc32", checksum}});
  }
  const Json manifest = JsonObject{{"manifest_version", kManifestVersion}, {"files", std::move(files)}};
  write_file(folder / kManifestFile, dump_json(manifest, 2) + "\n");
}

std::set<std::string> find_own_files(const Path& output) {
  const bool has_manifest = is_plain_file(output, kManifestFile);
  std::set<std::string> names;
  try {
    names = has_manifest ? listed_files(output) : unlisted_files(output);
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    // What cannot be read proves nothing.
  }
  if (has_manifest) names.insert(kManifestFile);
  if (names.empty()) return names;
  for (const char* name : kRunFiles) {
    if (is_own_run_file(output, name, has_manifest)) names.insert(name);
  }
  return names;
}

bool is_plain_file(const Path& output, const std::string& name) {
  return is_inner_name(name) && is_file(output / name) && real_path(output / name) == real_path(output) / name;
}

bool is_model_part(const std::string& name) {
  return name == kConfigFile || name.ends_with(".safetensors") || name.ends_with(".gguf") ||
         name == kWeightsIndexFile || is_pickled_part(name) || is_adapter_part(name) ||
         std::ranges::count(names_in_all_layouts(&LayoutTraits::config_files), name) > 0;
}

std::string sealed(std::string_view name, const std::string& text) {
  const uint32_t checksum = checksum_share(std::as_bytes(std::span(text)), 0);
  // Markdown shows nothing for the definition of a link.
  return text + (name.ends_with(".md") ? fmt::format("\n[tare]: # (crc32 {:08x})\n", checksum)
                                       : fmt::format("# crc32 {:08x}\n", checksum));
}

bool is_sealed(std::string_view name, const std::string& text) {
  const size_t seal = sealed(name, "").size();
  return text.size() >= seal && sealed(name, text.substr(0, text.size() - seal)) == text;
}

}  // namespace tare
