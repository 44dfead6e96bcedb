// Resolves the options of `quantize` for an ONNX model.
#pragma once

#include "graph/quantize/quantized_graph.h"
#include "tare/tare.h"

namespace tare {

struct GraphRequest {
  explicit GraphRequest(const QuantizeOptions& options);

  std::string algo;
  GraphScheme scheme;
  GraphRecipe recipe;
  std::string calib;  // It is empty without data.
  int64_t samples;
  BuildConfig config;  // It has only the names of the model and the output.
};

// Gives the float graph to quantize, with its linears in the forms that the scheme takes.
OnnxModel float_graph(const SourceModel& source, const Samples& samples, const GraphRequest& request,
                      std::vector<std::string>& warnings);

}  // namespace tare
