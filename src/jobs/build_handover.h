// What Pulsar2 needs to compile the quantized model.
#pragma once

#include "graph/config/config.h"

namespace tare {

inline constexpr std::string_view kHandoverStart = "// Written by tare";

// A QuantONNX config with the original processors, for `model`, which has none and lies beside it as `name`. It names
// no folder, so it is for a run from the one that holds it.
std::string pulsar2_config(const BuildConfig& config, const OnnxModel& model, const Path& name);

}  // namespace tare
