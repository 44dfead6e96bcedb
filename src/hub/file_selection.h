// Chooses which of a repository's files tare downloads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/cache.h"

namespace tare {

// Returns config.json, and then the index of weights if there is one. A repository without a config or without
// safetensors weights is an error.
std::vector<HubFile> select_first_files(const std::string& repository, const HubListing& listing);

// Returns the side files, and then the weights. `snapshot` holds the first files. `fetch` adds a config or code to it,
// since those name other side files.
std::vector<HubFile> select_other_files(const std::string& repository, const HubListing& listing, const Path& snapshot,
                                        const std::function<void(const HubFile&)>& fetch = {});

// Returns what a plan needs besides the weights' headers: config.json, and the index and hf_quant_config.json if they
// exist.
std::vector<HubFile> select_planning_files(const std::string& repository, const HubListing& listing);

// Returns the safetensors files that the index in `snapshot` names, or else the single file, or else none.
std::vector<HubFile> select_weights(const std::string& repository, const HubListing& listing, const Path& snapshot);

// Returns the files that a cached snapshot lacks and that affect how the model loads, which a README does not. Without
// a cached listing, only the config and the weights can be checked.
std::vector<std::string> missing_essentials(const HubCache& cache, const std::string& commit);

}  // namespace tare
