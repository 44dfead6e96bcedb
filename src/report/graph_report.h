// The reports of `quantize` and `eval` for an ONNX model.
#pragma once

#include "graph/quantize/output_scores.h"
#include "graph/quantize/scheme_options.h"
#include "report/build_report.h"

namespace tare {

void add_linears(const Structure& structure, const GraphRounding& rounding, const GraphRequest& request,
                 BuildReport& report);
// `cosines` are those of the written file.
void add_calibration(const QuantizedGraph& graph, const GraphRequest& request, const OutputCosines& cosines,
                     BuildReport& report);

Report scores_report(const EvaluateOptions& options, const std::vector<OutputScore>& scores, int64_t samples,
                     const std::string& command, const std::vector<std::string>& warnings);

}  // namespace tare
