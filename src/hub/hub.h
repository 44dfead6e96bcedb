#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/progress.h"
#include "hub/settings.h"
#include "io/field.h"
#include "io/tensor_set.h"

namespace tare {

struct ModelRequest {
  std::string name;      // A folder, or a repository on the hub.
  std::string revision;  // A branch, tag or commit; empty for main.
  ProgressSink progress;
  std::vector<std::string>* warnings = nullptr;  // Is told when the cache stands in for the hub.
  bool owner_is_output = false;  // A folder named like the repository's owner is there only to hold the output.
};

// The folder that holds the model: `name` itself, or the repository's snapshot in huggingface_hub's cache, after
// downloading what it lacks of the config, the safetensors weights and the side files.
Path locate_model(const ModelRequest& request);

// For a name that is no folder, with settings other than the environment's.
Path fetch_model(const ModelRequest& request, const HubSettings& settings);

// One file of a data set's main branch, in the same cache. `name` is as in "datasets/cais/mmlu".
Path fetch_data_file(const std::string& name, const std::string& file, const ProgressSink& progress);

struct ModelOutline {
  Field config;
  std::optional<TensorSet> tensors;  // None for a repository without safetensors weights.
};

// What planning needs of a repository: from its cached snapshot if that is complete, and otherwise from the config, the
// index and the headers alone, so that the tensors have no data.
ModelOutline fetch_outline(const ModelRequest& request);

}  // namespace tare
