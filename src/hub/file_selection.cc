#include "hub/file_selection.h"

#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "io/field.h"
#include "io/file_kinds.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"
#include "io/side_files.h"

namespace tare {
namespace {

std::set<std::string> shards_named_by(const Path& index) {
  const Field weight_map = read_weight_map(index);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map.members()) {
    std::string_view name = shard.string();
    if (name.starts_with("./")) name.remove_prefix(2);
    if (!is_inner_name(name) || !name.ends_with(".safetensors")) {
      shard.fail_type("a safetensors file in the repository");
    }
    shards.emplace(name);
  }
  if (shards.empty()) weight_map.fail("it names no weights", "choose another revision or repository");
  return shards;
}

std::set<std::string> side_files_of(const HubListing& listing, const Path& snapshot,
                                    const std::function<void(const HubFile&)>& fetch) {
  const auto files_in = [&](const std::string& folder) {
    const std::string prefix = folder.empty() ? "" : folder + "/";
    std::set<std::string> names;
    for (auto entry = listing.lower_bound(prefix); entry != listing.end() && entry->first.starts_with(prefix);
         ++entry) {
      if (entry->first.find('/', prefix.size()) == std::string::npos) names.insert(entry->first.substr(prefix.size()));
    }
    return names;
  };
  const auto place_of = [&](const std::string& name) {
    if (fetch) fetch(listing.at(name));
    return is_file(snapshot / name) ? snapshot / name : Path();
  };
  return select_side_files({files_in, place_of});
}

[[noreturn]] void refuse_weights(const std::string& repository, const HubListing& listing) {
  for (const auto& entry : listing) refuse_pickled_weights(repository, entry.first);
  throw Error({.file = repository,
               .cause = fmt::format("it has neither {} nor {}", kSingleWeightsFile, kWeightsIndexFile),
               .remedy = "choose a repository with safetensors weights as transformers saves them"});
}

void require_config(const std::string& repository, const HubListing& listing) {
  if (listing.contains(kConfigFile)) return;
  throw Error({.file = repository,
               .cause = "it has no config.json, so it is not a model as transformers saves one",
               .remedy = "for an adapter, or a GGUF or ONNX export, give the model that it was made from"});
}

}  // namespace

std::vector<HubFile> select_first_files(const std::string& repository, const HubListing& listing) {
  require_config(repository, listing);
  if (listing.contains(kWeightsIndexFile)) return {listing.at(kConfigFile), listing.at(kWeightsIndexFile)};
  if (!listing.contains(kSingleWeightsFile)) refuse_weights(repository, listing);
  return {listing.at(kConfigFile)};
}

std::vector<HubFile> select_other_files(const std::string& repository, const HubListing& listing, const Path& snapshot,
                                        const std::function<void(const HubFile&)>& fetch) {
  const std::vector<HubFile> weights = select_weights(repository, listing, snapshot);
  auto files =
      mapped(side_files_of(listing, snapshot, fetch), [&](const std::string& name) { return listing.at(name); });
  append(files, weights);
  return files;
}

std::vector<HubFile> select_planning_files(const std::string& repository, const HubListing& listing) {
  require_config(repository, listing);
  std::vector<HubFile> files;
  for (const char* name : {kConfigFile, kWeightsIndexFile, "hf_quant_config.json"}) {
    if (listing.contains(name)) files.push_back(listing.at(name));
  }
  return files;
}

std::vector<HubFile> select_weights(const std::string& repository, const HubListing& listing, const Path& snapshot) {
  if (!listing.contains(kWeightsIndexFile) && !listing.contains(kSingleWeightsFile)) return {};
  std::vector<HubFile> files;
  const auto weights = listing.contains(kWeightsIndexFile) ? shards_named_by(snapshot / kWeightsIndexFile)
                                                           : std::set<std::string>{kSingleWeightsFile};
  for (const std::string& name : weights) {
    if (!listing.contains(name)) {
      throw Error({.file = repository,
                   .place = kWeightsIndexFile,
                   .cause = fmt::format("it names {}, which the repository lacks", name),
                   .remedy = "choose another revision or repository"});
    }
    files.push_back(listing.at(name));
  }
  return files;
}

std::vector<std::string> missing_essentials(const HubCache& cache, const std::string& commit) {
  const Path snapshot = cache.snapshot(commit);
  const HubListing listing = cache.listing(commit).value_or(HubListing());
  const auto is_cached = [&](const std::string& name) {
    return listing.contains(name) ? cache.has(commit, listing.at(name)) : is_file(snapshot / name);
  };
  std::set<std::string> names{listing.contains(kWeightsIndexFile) ? kWeightsIndexFile : kSingleWeightsFile};
  if (is_cached(kWeightsIndexFile)) names = shards_named_by(snapshot / kWeightsIndexFile);
  names.insert(kConfigFile);
  for (const std::string& name : side_files_of(listing, snapshot, {})) {
    const std::string leaf = Path(name).filename();
    if (!is_document(leaf) && !name.starts_with("LICENSES/")) names.insert(name);
  }
  std::erase_if(names, is_cached);
  return {names.begin(), names.end()};
}

}  // namespace tare
