#pragma once

#include "graph/quantize/file_check.h"
#include "graph/quantize/quantized_graph.h"
#include "report/report_parts.h"
#include "tare/tare.h"

namespace tare {

// What `build` says.
class BuildReport : public ReportParts {
 public:
  void add_quantization(const QuantizedGraph& graph, const GraphRecipe& recipe, const BuildConfig& config);
  // Gives the entry of layer_configs that raises those layers; null if there are none.
  Json add_raise(const QuantizedGraph& graph, double target);
  // Gives the table, and its rows as JSON.
  std::pair<std::string, Json> add_analysis(const QuantizedGraph& graph, const std::vector<NodePrecision>& rows,
                                            const std::string& method);
  // Of the model as it is written, in a file of that many bytes.
  void add_sizes(const OnnxModel& model, int64_t bytes);
  void add_checks(const std::vector<OutputCheck>& checks, int64_t level);

  void add_output_grids(const OutputGrids& grids);
  // A key whose value is a file of the output.
  void add_file(const std::string& key, const Path& name);

  // Files are named from `folder`, which is empty for the report that is stored among them.
  Report finish(const Path& folder, const Path& model, int64_t bytes) const;

  std::vector<std::string> warnings;

 private:
  std::map<std::string, Path> files_;
  std::string table_;
  bool passed_ = true;
};

}  // namespace tare
