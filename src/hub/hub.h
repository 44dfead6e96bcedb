// Resolves a model's name to a local folder, downloading from the Hugging Face hub if need be.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/progress.h"
#include "hub/cache.h"
#include "hub/settings.h"
#include "io/field.h"
#include "io/tensor_set.h"

namespace tare {

struct ModelRequest {
  std::string name;      // This is a folder, or a repository on the hub.
  std::string revision;  // This is a branch, tag or commit. Empty means main.
  ProgressSink progress;
  std::vector<std::string>* warnings = nullptr;  // A warning is added if the cache stands in for the hub.
  bool owner_is_output = false;  // A folder named like the repository's owner is there only to hold the output.
};

// Returns the folder that holds the model: `name` itself, or the repository's snapshot in huggingface_hub's cache. It
// first downloads what the snapshot lacks of the config, the safetensors weights and the side files.
Path locate_model(const ModelRequest& request);

// Does the same for a name that is not a folder, with settings other than the environment's.
Path fetch_model(const ModelRequest& request, const HubSettings& settings);

// Downloads one file of a data set's main branch into the same cache. `name` is like "datasets/cais/mmlu".
Path fetch_data_file(const std::string& name, const std::string& file, const ProgressSink& progress);

// Whether a name that is no path here may be looked up as a data set. A mistyped path must not reach the hub.
bool may_name_data_set(const std::string& name);
// Downloads the files that `choose` takes from the listing of a data set's main branch. Without an answer from the hub,
// the cache's listing stands in. `name` is OWNER/NAME, with or without "datasets/" before it.
std::vector<Path> fetch_data_set(const std::string& name,
                                 const std::function<std::vector<HubFile>(const HubListing&)>& choose,
                                 const ProgressSink& progress, std::vector<std::string>& warnings);

// Returns a folder with the model's config, tokenizer and chat template, and downloads none of its weights.
Path locate_side_files(const ModelRequest& request);

struct ModelOutline {
  Field config;
  std::optional<TensorSet> tensors;  // A repository without safetensors weights has none.
};

// Returns what planning needs of a repository. Unless its cached snapshot is complete, this fetches only the config,
// the index and the headers, and the tensors then have no data.
ModelOutline fetch_outline(const ModelRequest& request);

}  // namespace tare
