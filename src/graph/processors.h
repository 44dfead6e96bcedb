// The nodes that a config's input_processors and output_processors put around a model.
#pragma once

#include "graph/config.h"
#include "graph/runtime.h"

namespace tare {

// Inputs and outputs keep their names. What the model itself reads for `x` becomes `x_processed`.
void add_processors(OnnxModel& model, BuildConfig& config, bool inputs = true, bool outputs = true);

// A model that only does that, from what the caller feeds to what `model` reads, or from what it gives to what the
// caller gets. Its ports are in the model's order.
OnnxModel input_processing(const OnnxModel& model, BuildConfig& config);
OnnxModel output_processing(const OnnxModel& model, BuildConfig& config);

// What a caller would feed `processing` for the model to read about `sample`.
Frame unprocessed(const OnnxModel& processing, const BuildConfig& config, const std::vector<Port>& ports,
                  const Frame& sample);

}  // namespace tare
