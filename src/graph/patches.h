#pragma once

#include "graph/config.h"

namespace tare {

// Changes the float model as the config's input_shapes, const_processors and op_processors say.
void apply_patches(OnnxModel& model, const BuildConfig& config);

}  // namespace tare
