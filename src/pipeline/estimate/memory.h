// Estimates a job's memory and disk from the headers alone. All results are in bytes.
#pragma once

#include <cstdint>

#include "pipeline/run/steps.h"

namespace tare {

// Covers parsing and holding the headers of `count` stored tensors.
int64_t tensor_memory(int64_t count);
// Covers the activations, which can spill to disk.
int64_t activation_bytes(const Model& model, const Plan& plan, int64_t tokens);
// Bounds what reading and running the model hold beside the activations.
int64_t working_memory(const Checkpoint& checkpoint, const Workload& workload, DType compute);
// Bounds the same, plus what rounding and writing hold.
int64_t quantizing_memory(const Checkpoint& checkpoint, const Layout& layout, const Plan& plan,
                          const Workload& workload, DType compute);

// Returns the disk space for the streams that a calibration saves after each layer but the last. A set is written
// before the previous one goes, and a resumed run has that one already.
int64_t saved_stream_bytes(const Model& model, const Plan& plan, int64_t tokens, bool resumed);

}  // namespace tare
