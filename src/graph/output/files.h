// Names the files of a build, and recognizes those that an earlier build wrote.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace tare {

// The names are relative to the output folder.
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
  // Lists the model and the files named after it. Builds of other models in the folder share the rest.
  std::vector<Path> named_after_model() const;
};

// Gives the name of a model's external data.
Path data_file_of(const Path& model);

// The report's `files` holds this for each file.
std::string file_fingerprint(const Path& file);

// Lists the files that are still as tare wrote them. One that the earlier report lists must have its fingerprint.
// Any other, such as a file of release 0.1, is recognized by its first bytes, which for the page are `page_prefix`.
std::set<Path> files_written_by_tare(const Path& folder, const BuildFiles& names, std::string_view page_prefix);

}  // namespace tare
