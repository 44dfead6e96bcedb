// The nodes that a config's input_processors and output_processors put around a model.
#pragma once

#include "graph/config/config.h"
#include "graph/onnx/runtime.h"
#include "kernels/affine.h"

namespace tare {

// Maps each output that output_dtype makes U8 to its scale and zero point.
using OutputGrids = std::map<std::string, AffineGrid>;

using RangeOfOutput = std::function<std::optional<ValueRange>(const std::string& output, const Field& dtype)>;

// An output keeps the scale that the quantized model gives it, or gets a U8 scale over the same range. `range_of` gives
// the range of an unquantized output if it knows it, and may refuse the output.
OutputGrids output_grids(const OnnxModel& quantized, BuildConfig& config, const RangeOfOutput& range_of);

// Inputs and outputs keep their names. What the model itself reads for `x` becomes `x_processed`.
void add_processors(OnnxModel& model, BuildConfig& config, const OutputGrids& grids);

// These return a model of the processors alone: from what the caller feeds to what `model` reads, or from what `model`
// outputs to what the caller gets. Its ports are in the model's order, and its outputs stay floats.
OnnxModel input_processing(const OnnxModel& model, BuildConfig& config);
OnnxModel output_processing(const OnnxModel& model, BuildConfig& config);

// Inverts `processing`: returns what a caller would feed for the model to read approximately `sample`.
TensorMap unprocessed(const OnnxModel& processing, const BuildConfig& config, const std::vector<Port>& ports,
                      const TensorMap& sample);

}  // namespace tare
