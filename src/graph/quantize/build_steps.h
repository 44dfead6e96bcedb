// The steps of `build` around the quantization itself: from the user's model to a float graph, and from the quantized
// graph to a QDQ model.
#pragma once

#include "graph/config/processors.h"
#include "graph/quantize/quantized_graph.h"

namespace tare {

// True if the config's model_type says that the model is quantized already.
bool is_prequantized(const BuildConfig& config);

// Reads the config's model, applies its patches, and checks the config against it before any long work.
OnnxModel read_patched_model(BuildConfig& config, const MemoryBudget& budget, std::vector<std::string>& warnings);

struct PreparedModel {
  OnnxModel model;
  Graph unfolded;  // This is the graph before folding, so it has all of the source's tensors.
};

// The result computes in FP32, has its constants and batch norms folded, and has at least that opset, unless the source
// has an operator that cannot be upgraded so far.
PreparedModel prepare_model(const SourceModel& source, int64_t opset, const Samples& samples, const BuildConfig& config,
                            std::vector<std::string>& warnings);

// Gives the float graph to quantize, in an opset that has the types that the config and the recipe need.
PreparedModel float_graph(const SourceModel& source, const Samples& samples, const BuildConfig& config,
                          const GraphRecipe& recipe, std::vector<std::string>& warnings);

// Runs the precision analysis, on the config's input_sample_dir or else on a few calibration samples.
std::vector<NodePrecision> precision_analysis(const QuantizedGraph& graph, const Samples& samples,
                                              const BuildConfig& config);

struct QdqModel {
  OnnxModel model;    // It has no input or output processors yet.
  OutputGrids grids;  // The output processors convert to U8 with these.
};

QdqModel export_qdq(const QuantizedGraph& graph, BuildConfig& config);
// A model that is quantized already keeps its scales.
QdqModel keep_qdq(const SourceModel& source, BuildConfig& config);

}  // namespace tare
