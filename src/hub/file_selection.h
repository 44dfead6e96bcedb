// Which of a repository's files tare needs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/cache.h"

namespace tare {

// config.json, then the index of weights if there is one. A repository without a config or without safetensors
// weights is an error.
std::vector<HubFile> select_first_files(const std::string& repository, const HubListing& listing);

// The side files, then the weights. `snapshot` holds the first files, and `fetch` adds a config or code to it, since
// those name other side files.
std::vector<HubFile> select_other_files(const std::string& repository, const HubListing& listing, const Path& snapshot,
                                        const std::function<void(const HubFile&)>& fetch = {});

// What a plan needs besides the weights' headers: config.json, and if they are there the index and
// hf_quant_config.json.
std::vector<HubFile> select_planning_files(const std::string& repository, const HubListing& listing);

// The safetensors files that the index in `snapshot` names, or else the single one, or else none.
std::vector<HubFile> select_weights(const std::string& repository, const HubListing& listing, const Path& snapshot);

// What a cached snapshot lacks of the files that change how the model loads; a README is not among them. Without a
// cached listing, only the config and the weights can be missed.
std::vector<std::string> missing_essentials(const HubCache& cache, const std::string& commit);

}  // namespace tare
