// `quantize` and `eval` hand an ONNX model over to these.
#pragma once

#include "graph/onnx/onnx_file.h"  // IWYU pragma: export
#include "tare/tare.h"

namespace tare {

Report quantize_graph(const QuantizeOptions& options);
Report verify_graph(const VerifyOptions& options, const Path& file);
Report evaluate_graph(const EvaluateOptions& options);

}  // namespace tare
