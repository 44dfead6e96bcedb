// What a job holds, from the headers alone.
#pragma once

#include <cstdint>

#include "pipeline/run/steps.h"

namespace tare {

// For the headers of so many stored tensors, as they are parsed and held.
int64_t tensor_memory(int64_t count);
// Bytes of activations, which can spill to disk.
int64_t activation_bytes(const Model& model, const Plan& plan, int64_t tokens);
// The most that reading and running the model hold beside those.
int64_t working_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute);
// With what rounding and writing it hold.
int64_t quantizing_memory(const Checkpoint& checkpoint, const Layout& layout, const Plan& plan,
                          const Workload& workload, DType compute);

// The disk that a calibration needs for the streams that it saves after each layer but the last. A set is written
// before the previous one goes, and a resumed run has that one already.
int64_t saved_stream_bytes(const Model& model, const Plan& plan, int64_t tokens, bool resumed);

}  // namespace tare
