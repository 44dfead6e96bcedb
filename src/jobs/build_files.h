// The names of a build's files, and which of those in a folder an earlier build wrote.
#pragma once

#include <set>

#include "base/file.h"

namespace tare {

// Each is within the output folder.
struct BuildFiles {
  Path model;
  Path report = beside_model(".report.json");
  Path page = beside_model(".report.html");
  Path pulsar2_config = beside_model(".pulsar2.json");
  Path pulsar2_model = beside_model(".pulsar2.onnx");
  Path layer_configs = beside_model(".layer_configs.json");
  Path analysis_table = "quant/debug/precision_analysis.txt";
  Path analysis_json = "quant/debug/precision_analysis.json";
  Path frontend = "frontend/optimized.onnx";

  // "model.quant.onnx" becomes "model.quant" + suffix.
  Path beside_model(const std::string& suffix) const { return model.stem().string() + suffix; }
  // Those that are named after the model, which comes first. Builds of other models in the folder share the rest.
  std::vector<Path> own() const;
};

Path data_file_of(const Path& model);

// What the report's `files` holds for one.
std::string checksum_of(const Path& file);

// The names whose files are as tare wrote them. A file that the earlier report lists must have its checksum. Without
// such a list, a file is told by how it begins.
std::set<Path> files_written_by_tare(const Path& folder, const BuildFiles& names);

}  // namespace tare
