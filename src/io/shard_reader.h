#pragma once

#include "base/file.h"
#include "io/tensor_set.h"

namespace tare {

// The tensors of a model's folder, in one file or in the shards that its index names. Every header is checked on
// opening. Data is read, never mapped, so a file that shrinks is an error and not a crash.
TensorSet read_shards(const Path& folder);

// Whether the folder has weights of any kind, readable or not.
bool has_weights(const Path& folder);

}  // namespace tare
