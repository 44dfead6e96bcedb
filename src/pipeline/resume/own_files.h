// Tells which files in an output folder tare wrote. Only those may be replaced.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "io/file_kinds.h"

namespace tare {

// MIXED_PRECISION saves its choice in this file of the output.
inline constexpr const char* kMixRecipeFile = "tare_recipe.yaml";
inline constexpr const char* kReportFile = "tare_report.json";
inline constexpr const char* kReportPage = "tare_report.html";
inline constexpr const char* kModelCardSection = "QUANTIZATION.md";
// These describe one run. They are never copied from a source, and the manifest omits them to stay reproducible.
inline constexpr std::array kRunFiles{kMixRecipeFile, kReportFile, kReportPage, kModelCardSection, kModelCard};

// The manifest lists the other files with their sizes and checksums. docs/long-runs.md gives its keys.
inline constexpr const char* kManifestFile = ".tare-files.json";

// Lists the files in the folder and its subfolders, by their relative names.
std::vector<std::string> files_below(const Path& folder);

// The manifest covers all that the folder holds. A file whose checksum is given is not read.
void write_manifest(const Path& folder, const std::map<std::string, uint32_t>& checksums);

// Returns the files that are still as tare wrote them, including the manifest. Without a manifest, it recognizes them
// by their headers and contents.
std::set<std::string> find_own_files(const Path& output);

// Whether `name` is in the output and is reached through no link.
bool is_plain_file(const Path& output, const std::string& name);

// Whether loaders would take a file at the top of a folder for a part of its model's weights or of their description.
bool is_model_part(const std::string& name);

// The model card and the saved recipe are there to be edited, but are not in the manifest. Their last line, a comment
// with the checksum of the rest, tells whether they are still as tare wrote them.
// `name` is the file's, whose ending tells Markdown from YAML.
std::string sealed(std::string_view name, const std::string& text);
bool is_sealed(std::string_view name, const std::string& text);

}  // namespace tare
