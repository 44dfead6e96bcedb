// Writes the config with which Pulsar2, Axera's compiler, can compile the quantized model.
#pragma once

#include "graph/config/config.h"

namespace tare {

inline constexpr std::string_view kPulsar2ConfigPrefix = "// Written by tare";

// Gives a QuantONNX config with the user's input and output processors. `model` must be without them, and is stored
// beside the config as `name`. The config names no folder, so Pulsar2 has to be run from the one that holds it.
std::string pulsar2_config(const BuildConfig& config, const OnnxModel& model, const Path& name);

}  // namespace tare
