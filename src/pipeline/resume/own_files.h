// Which files in an output's folder tare wrote. Only those may be replaced.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace tare {

// Where MIXED_PRECISION saves its choice, within the output.
inline constexpr const char* kMixRecipeFile = "tare_recipe.yaml";
inline constexpr const char* kReportFile = "tare_report.json";
inline constexpr const char* kReportPage = "tare_report.html";
inline constexpr const char* kModelCardSection = "QUANTIZATION.md";
// These tell of one run. They are never copied from a source, and are left out of the manifest so that it repeats.
inline constexpr std::array kRunFiles{kMixRecipeFile, kReportFile, kReportPage, kModelCardSection};

// Lists the other files with their sizes and checksums. docs/long-runs.md gives its keys.
inline constexpr const char* kManifestFile = ".tare-files.json";

// Relative to the folder, and from its subfolders too.
std::vector<std::string> files_below(const Path& folder);

// Of all that the folder holds. A file whose checksum is given is not read.
void write_manifest(const Path& folder, const std::map<std::string, uint32_t>& checksums);

// Those that are still as tare wrote them, the manifest among them. Without a manifest, they are told by their form.
std::set<std::string> find_own_files(const Path& output);

// Whether `name` is in the output and is reached through no link.
bool is_plain_file(const Path& output, const std::string& name);

// Whether loaders would take a file at the top of a folder for a part of its model's weights or of their description.
bool is_model_part(const std::string& name);

}  // namespace tare
