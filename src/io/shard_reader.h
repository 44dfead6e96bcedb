// Opens a model's safetensors files as one TensorSet.
#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "io/field.h"
#include "io/tensor_set.h"

namespace tare {

// Returns the tensors of a model's folder, from one file or from the shards that its index names. Every header is
// validated on opening. Data is read, never mapped, so a file that shrinks is an error and not a crash.
TensorSet read_shards(const Path& folder);

// Returns one file's tensors, each with its reader.
std::vector<TensorSet::Tensor> read_shard(const Path& path);

// Returns an index's map from each tensor to its shard.
Field read_weight_map(const Path& index);

// Each tensor must be in the shard that the index gives it, and a model.safetensors that is there (`has_single`) must
// be one of the shards. `file_of` turns a shard's name into its tensors' `file`.
void require_true_index(const Field& weight_map, const TensorSet& tensors, bool has_single,
                        const std::function<Path(const std::string&)>& file_of);

// Whether the folder has weights of any kind, readable or not.
bool has_weights(const Path& folder);

}  // namespace tare
