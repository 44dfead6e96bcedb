// `quantize` and `eval` hand an ONNX model over to these.
#pragma once

#include "graph/onnx/onnx_file.h"  // IWYU pragma: export
#include "tare/tare.h"

namespace tare {

// Throws if the path is a folder with an ONNX model in it, where a checkpoint was expected.
void refuse_onnx_folder(const Path& path);
Report quantize_graph(const QuantizeOptions& options);
Report verify_graph(const VerifyOptions& options, const Path& file);
Report evaluate_graph(const EvaluateOptions& options);

}  // namespace tare
