// Reads safetensors headers from the hub with Range requests, so that a dry run downloads no weights.
#pragma once

#include <string>
#include <vector>

#include "base/progress.h"
#include "hub/cache.h"
#include "hub/settings.h"
#include "io/tensor_set.h"

namespace tare {

// Adds the tensors of a commit's safetensors files, in order and without readers. Only the headers are fetched, several
// at once. A tensor's file is REPOSITORY/NAME.
void add_hub_headers(const HubSettings& settings, const std::string& repository, const std::string& commit,
                     const std::vector<HubFile>& files, const ProgressSink& sink, TensorSet& tensors);

}  // namespace tare
