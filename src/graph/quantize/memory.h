// How much memory a job on a graph takes, and whether its constants stay in memory or stream from disk.
#pragma once

#include "base/file.h"
#include "base/memory_budget.h"
#include "graph/onnx/graph.h"

namespace tare {

// The constants go to a ConstantStore if they would crowd the budget. Its file lies in `folder`, or in the nearest
// one above that exists.
OnnxModel read_within(const MemoryBudget& budget, const Path& path, const Path& folder);

// Returns the least memory that quantizing the model takes.
int64_t fixed_memory(const OnnxModel& model);

// Whether ONNX Runtime, which holds a model whole, can load the one that a job has made.
bool fits_in_runtime(const MemoryBudget& budget, const OnnxModel& written);

}  // namespace tare
