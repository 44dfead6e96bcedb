// The JSON and the summary of a job that writes an ONNX model, and the contents of its side reports.
#pragma once

#include "graph/output/npu_limits.h"
#include "graph/output/output_folder.h"
#include "graph/quantize/file_check.h"
#include "graph/quantize/quantized_graph.h"
#include "report/report_parts.h"
#include "tare/tare.h"

namespace tare {

// Says why the outputs' fidelity is below the target.
std::string shortfall(const OutputCosines& cosines, double target);

class BuildReport : public ReportParts {
 public:
  void add_quantization(const QuantizedGraph& graph, const GraphRecipe& recipe, const BuildConfig& config);
  // Reports the search of --target-cosine. The result is a file with the config's layer_configs and the search's entry.
  std::string add_search(const QuantizedGraph& graph, double target, const BuildConfig& config);
  // The result is two files: a table, and its rows as JSON.
  std::pair<std::string, std::string> add_analysis(const QuantizedGraph& graph, const std::vector<NodePrecision>& rows,
                                                   const BuildConfig& config);
  void add_weight_errors(const Structure& structure, const GraphRounding& rounding);
  void add_npu_limits(const NpuLimits& limits);
  void add_resumed(const ResumeLog& log);
  // `samples` completes "on".
  void add_cosines(const OutputCosines& cosines, const std::string& samples);
  // The model has been written to that file.
  void add_model(const OnnxModel& model, const Path& file, const OutputGrids& grids);
  // ONNX Runtime had no room for the written file, which fails any check that was asked for.
  void add_unloaded(bool was_to_check);
  void add_checks(const std::vector<OutputCheck>& checks, int64_t level);
  // Adds a key whose value is the name of a file in the output folder.
  void add_file(const std::string& key, const Path& name) { files_[key] = name; }

  // Adds the last keys, and stages the report and its page.
  void store(BuildOutput& output, const std::string& command);
  // File names start with `folder`, which is empty for the copy of the report that is stored among them.
  Report finish(const Path& folder, const Path& model) const;

 private:
  std::map<std::string, Path> files_;
  std::string table_;
  int64_t bytes_ = 0;
};

}  // namespace tare
