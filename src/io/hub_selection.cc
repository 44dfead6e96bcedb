#include "io/hub_selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "io/field.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"

namespace tare {
namespace {

constexpr const char* kConfig = "config.json";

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

bool is_read_by_loaders(const std::string& name) {
  constexpr std::array kWords{"config.json", "token", "vocab", "merges", "chat_template"};
  const auto is_in_name = [&](const char* word) { return name.find(word) != std::string::npos; };
  return is_side_file(name) && (name.ends_with(".model") || std::ranges::any_of(kWords, is_in_name) ||
                                name.starts_with("modeling_") || name.starts_with("configuration_"));
}

[[noreturn]] void refuse_weights(const std::string& repository, const HubListing& listing) {
  for (const auto& entry : listing) refuse_pickled_weights(repository, entry.first);
  throw Error({.file = repository,
               .cause = fmt::format("it has neither {} nor {}", kSingleWeightsFile, kWeightsIndexFile),
               .remedy = "choose a repository with safetensors weights as transformers saves them"});
}

void require_config(const std::string& repository, const HubListing& listing) {
  if (listing.contains(kConfig)) return;
  throw Error({.file = repository,
               .cause = "it has no config.json, so it is not a model as transformers saves one",
               .remedy = "for an adapter, or a GGUF or ONNX export, give the model that it was made from"});
}

}  // namespace

std::vector<HubFile> select_first_files(const std::string& repository, const HubListing& listing) {
  require_config(repository, listing);
  if (listing.contains(kWeightsIndexFile)) return {listing.at(kConfig), listing.at(kWeightsIndexFile)};
  if (!listing.contains(kSingleWeightsFile)) refuse_weights(repository, listing);
  return {listing.at(kConfig)};
}

std::vector<HubFile> select_other_files(const std::string& repository, const HubListing& listing,
                                        const Path& snapshot) {
  std::vector<HubFile> files;
  for (const auto& [name, file] : listing) {
    if (name != kConfig && is_side_file(name)) files.push_back(file);
  }
  for (const HubFile& file : select_weights(repository, listing, snapshot)) files.push_back(file);
  return files;
}

std::vector<HubFile> select_planning_files(const std::string& repository, const HubListing& listing) {
  require_config(repository, listing);
  std::vector<HubFile> files;
  for (const char* name : {kConfig, kWeightsIndexFile, "hf_quant_config.json"}) {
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
  names.insert(kConfig);
  for (const auto& [name, file] : listing) {
    if (is_read_by_loaders(name)) names.insert(name);
  }
  std::erase_if(names, is_cached);
  return {names.begin(), names.end()};
}

}  // namespace tare
