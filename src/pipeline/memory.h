// What a job holds, from the headers alone.
#pragma once

#include <cstdint>

#include "pipeline/steps.h"

namespace tare {

// Bytes of activations, which can spill to disk.
int64_t activation_bytes(const Model& model, const Plan& plan, int64_t tokens);
// The most that reading and running the model hold beside those.
int64_t working_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute);
// With what rounding and writing it hold.
int64_t quantizing_memory(const Checkpoint& checkpoint, const Layout& layout, const Plan& plan,
                          const Workload& workload, DType compute);

// Of one set of the streams that a calibration saves after a layer.
int64_t saved_stream_bytes(const Model& model, const Plan& plan, int64_t tokens);

}  // namespace tare
