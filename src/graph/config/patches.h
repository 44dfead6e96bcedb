#pragma once

#include "graph/config/config.h"

namespace tare {

// Changes the float model as the config's input_shapes, const_processors, op_processors and
// quant_op_processors say.
void apply_patches(OnnxModel& model, BuildConfig& config);

}  // namespace tare
