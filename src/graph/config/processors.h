// The nodes that a config's input_processors and output_processors put around a model.
#pragma once

#include "graph/config/config.h"
#include "graph/onnx/runtime.h"
#include "kernels/affine.h"

namespace tare {

// By each output that output_dtype makes U8, what its codes stand for.
using OutputGrids = std::map<std::string, AffineGrid>;

using RangeOfOutput = std::function<std::optional<ValueRange>(const std::string& output, const Field& dtype)>;

// An output keeps the grid that the quantized model rounds it to, or takes U8's over the same range. `range_of` gives
// the range of one that is not rounded, if it knows that, and may refuse an output.
OutputGrids output_grids(const OnnxModel& quantized, BuildConfig& config, const RangeOfOutput& range_of);

// Inputs and outputs keep their names. What the model itself reads for `x` becomes `x_processed`.
void add_processors(OnnxModel& model, BuildConfig& config, const OutputGrids& grids);

// A model that only does that, from what the caller feeds to what `model` reads, or from what it gives to what the
// caller gets. Its ports are in the model's order, and its outputs stay floats.
OnnxModel input_processing(const OnnxModel& model, BuildConfig& config);
OnnxModel output_processing(const OnnxModel& model, BuildConfig& config);

// What a caller would feed `processing` for the model to read about `sample`.
Frame unprocessed(const OnnxModel& processing, const BuildConfig& config, const std::vector<Port>& ports,
                  const Frame& sample);

}  // namespace tare
