// The checks of `verify` on an ONNX model.
#pragma once

#include "audit/checks.h"
#include "audit/graph_weights.h"

namespace tare {

// Checks the scales, the zero points and the codes.
void audit_qdq(GraphWeights& graph, Findings& findings, const ProgressSink& sink);

// Loads the file in ONNX Runtime, and runs it on noise. With a source, which may be null, it returns the least cosine
// of their outputs on that noise, if both ran.
std::optional<double> audit_runs(const OnnxModel& model, const OnnxModel* source, Findings& findings);

// Returns each quantized linear's relative error. `cosine` is what audit_runs() gave.
WeightErrors compare_graphs(GraphWeights& graph, const OnnxModel& source, std::optional<double> cosine,
                            Findings& findings, const ProgressSink& sink);

}  // namespace tare
