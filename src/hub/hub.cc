#include "hub/hub.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "base/disk_space.h"
#include "base/error.h"
#include "base/strings.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/file_selection.h"
#include "io/file_kinds.h"
#include "io/gguf_files.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"

namespace tare {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Seconds kReportInterval{0.05};
constexpr size_t kLongestRevision = 255;
constexpr std::string_view kDataSets = "datasets/";

void require_repository(const ModelRequest& request) {
  const std::string& name = request.name;
  if (name.empty()) throw Error({.cause = "the model's name is empty", .remedy = "give a folder or a hub name"});
  if (path_exists(name)) {
    throw Error({.file = name,
                 .cause = "it is a file, not a model's folder",
                 .remedy = "give the folder that holds config.json and the weights"});
  }
  if (name.ends_with(".gguf")) {
    throw Error({.file = name,
                 .cause = "there is no such file, and a GGUF is not looked up on the hub",
                 .remedy = "check the path, or fetch it with `hf download`"});
  }
  if (name.starts_with('/') || name.starts_with('.') || name.starts_with('~')) {
    throw Error({.file = name,
                 .cause = "there is no such folder",
                 .remedy = name.starts_with('~') ? "write the home folder in full" : "check the path"});
  }
  if (!is_repository_name(name)) {
    throw Error({.file = name,
                 .cause = "there is no such folder, and it is not a hub name",
                 .remedy = "check the path, or write the repository as OWNER/NAME"});
  }
  // A mistyped path must not tell the hub the name of a private model.
  if (ends_like_a_file(name)) {
    throw Error({.file = name,
                 .cause = "there is no such folder, and a name that ends like a file's is not looked up on the hub",
                 .remedy = "check the path, and give the folder that holds config.json and the weights"});
  }
  const std::string first = name.substr(0, name.find('/'));
  std::error_code ignored;
  if (!request.owner_is_output && (is_folder(first) || std::filesystem::is_symlink(first, ignored))) {
    throw Error(
        {.file = name,
         .cause = fmt::format("there is no such folder, and since {} is here it is not looked up on the hub", first),
         .remedy = "check the path; for the hub's repository of that name, run tare from another folder"});
  }
  const std::string& revision = request.revision;
  if (!revision.empty() && (!is_inner_name(revision) || revision.size() > kLongestRevision)) {
    throw Error({.file = name,
                 .cause = fmt::format("\"{}\" is not a revision", printable(revision)),
                 .remedy = "give one of its branches, tags or commits"});
  }
}

// The cache's answer for a revision, without the network.
struct CachedSnapshot {
  CachedSnapshot(const HubCache& cache, const std::string& revision) {
    const std::optional<std::string> commit = cache.commit_of(revision);
    if (!commit || !is_folder(cache.snapshot(*commit))) return;
    try {
      const std::vector<std::string> missing = missing_essentials(cache, *commit);
      if (missing.empty()) folder = cache.snapshot(*commit);
      flaw = fmt::format("the cached copy lacks {}", printable(comma_list(missing), 200));
    } catch (const Error& error) {
      flaw = fmt::format("the cached copy is damaged ({}: {})", error.problem().file, error.problem().cause);
    }
  }

  bool is_complete() const { return !folder.empty(); }

  Path folder;
  std::string flaw = "it is not in the cache";  // This says why it is not complete.
};

// One repository, on the hub and in the cache.
struct HubRepository {
  HubRepository(const HubSettings& settings, const std::string& repository)
      : name(repository), cache(settings.cache, repository), client(settings, repository) {}

  HubListing list(const std::string& commit) {
    const std::optional<HubListing> known = cache.listing(commit);
    return known ? *known : client.list(commit);
  }

  // Brings a commit's files into the cache.
  void fetch(const std::string& commit, std::vector<HubFile> files, const ProgressSink& sink = {}) {
    std::erase_if(files, [&](const HubFile& file) { return cache.has(commit, file); });
    if (files.empty()) return;
    double total = 0;  // Sizes from a server could overflow an integer.
    double held = 0;
    std::set<std::string> blobs;
    for (const HubFile& file : files) {
      if (!blobs.insert(file.hash).second) continue;
      total += static_cast<double>(file.size);
      held += static_cast<double>(cache.bytes_held(file));
    }
    make_folders(cache.folder() / "blobs");
    require_disk_space(cache.folder() / "blobs", static_cast<int64_t>(std::min(total - held, 9e18)), "the download",
                       "free some space, or set HF_HUB_CACHE to a folder on another disk");
    Progress progress(sink, fmt::format("downloading {}", name), total, held);
    int64_t unreported = 0;
    Clock::time_point last_report = Clock::now();
    const auto advance = [&](int64_t bytes) {
      unreported += bytes;
      if (Clock::now() - last_report < kReportInterval) return;
      last_report = Clock::now();
      progress.advance(static_cast<double>(std::exchange(unreported, 0)));
    };
    for (const HubFile& file : files) {
      cache.add(
          commit, file, [&](const File& partial) { client.download(commit, file, partial, advance); },
          [&] { advance(0); });
    }
    progress.finish();
  }

  std::string name;
  HubCache cache;
  HubClient client;
};

std::string revision_of(const ModelRequest& request) { return request.revision.empty() ? "main" : request.revision; }

void warn_of_cached_copy(const ModelRequest& request, const CachedSnapshot& cached, const Problem& problem) {
  if (request.warnings == nullptr) return;
  // Warnings go into reports, and libcurl's words may hold the path of a certificate.
  request.warnings->push_back(
      fmt::format("the hub {} {}, so the cached copy (commit {}) is used, which may be out of date: {}",
                  problem.fault == Fault::kInput ? "refused" : "gave no answer for", request.name,
                  cached.folder.filename().native().substr(0, 12), without_local_paths(problem.cause)));
}

// Returns nothing if the hub does not answer, or may not be asked, and the cached snapshot is used instead.
std::optional<std::string> current_commit(HubClient& client, const ModelRequest& request, const HubSettings& settings,
                                          const CachedSnapshot& cached) {
  if (settings.offline && cached.is_complete()) return std::nullopt;
  if (settings.offline) {
    throw Error({.file = request.name,
                 .cause = fmt::format("there is no such folder, HF_HUB_OFFLINE is set, and {}", cached.flaw),
                 .remedy = fmt::format("check the name and the cache ({}), or unset HF_HUB_OFFLINE to download it",
                                       settings.cache.string())});
  }
  try {
    return client.commit_of(revision_of(request), /*at_once=*/cached.is_complete());
  } catch (const Error& error) {
    if (cached.is_complete()) {
      warn_of_cached_copy(request, cached, error.problem());
      return std::nullopt;
    }
    Problem problem = error.problem();
    if (problem.fault == Fault::kMachine) problem.cause += "; there is no such folder, and " + cached.flaw;
    throw Error(problem);
  }
}

Field config_in(const Path& snapshot) { return Field::read(file_in_model(snapshot, "config.json")); }

ModelOutline outline_of(const CachedSnapshot& cached) { return {config_in(cached.folder), read_shards(cached.folder)}; }

}  // namespace

Path locate_model(const ModelRequest& request) {
  if (!is_folder(request.name) && !is_gguf(request.name)) {
    // This comes before the settings are read, so that a mistyped path is reported as one.
    require_repository(request);
    return fetch_model(request, HubSettings::from_environment());
  }
  if (request.revision.empty()) return request.name;
  throw Error({.file = request.name,
               .cause = "it is a folder, and only a repository on the hub has revisions",
               .remedy = "leave out --revision"});
}

Path fetch_model(const ModelRequest& request, const HubSettings& settings) {
  require_repository(request);
  HubRepository hub(settings, request.name);
  const CachedSnapshot cached(hub.cache, revision_of(request));
  const std::optional<std::string> commit = current_commit(hub.client, request, settings, cached);
  if (!commit) return cached.folder;

  const HubListing listing = hub.list(*commit);
  hub.fetch(*commit, select_first_files(hub.name, listing));
  const auto fetch_one = [&](const HubFile& file) { hub.fetch(*commit, {file}); };
  hub.fetch(*commit, select_other_files(hub.name, listing, hub.cache.snapshot(*commit), fetch_one), request.progress);
  // This comes last, so that the revision names the old snapshot until the new one is whole.
  hub.cache.remember(revision_of(request), *commit, listing);
  return hub.cache.snapshot(*commit);
}

Path fetch_data_file(const std::string& name, const std::string& file, const ProgressSink& progress) {
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(settings, name);
  if (const auto commit = hub.cache.commit_of("main"); commit && is_file(hub.cache.snapshot(*commit) / file)) {
    return hub.cache.snapshot(*commit) / file;
  }
  if (settings.offline)
    throw Error({.file = name,
                 .cause = "it is not in the cache, and HF_HUB_OFFLINE is set",
                 .remedy = "unset HF_HUB_OFFLINE to download it"});
  const std::string commit = hub.client.commit_of("main");
  const HubListing listing = hub.client.list(commit);
  if (!listing.contains(file)) {
    throw Error({.fault = Fault::kMachine, .file = name, .cause = "it has no " + file, .remedy = "check HF_ENDPOINT"});
  }
  hub.fetch(commit, {listing.at(file)}, progress);
  hub.cache.remember("main", commit, listing);
  return hub.cache.snapshot(commit) / file;
}

bool may_name_data_set(const std::string& name) {
  const std::string repository = name.substr(name.starts_with(kDataSets) ? kDataSets.size() : 0);
  std::error_code ignored;
  const Path first = name.substr(0, name.find('/'));
  return repository.find('/') != std::string::npos && is_repository_name(repository) && !name.starts_with('.') &&
         !ends_like_a_file(name) && !path_exists(first) && !std::filesystem::is_symlink(first, ignored);
}

std::vector<Path> fetch_data_set(const std::string& name,
                                 const std::function<std::vector<HubFile>(const HubListing&)>& choose,
                                 const ProgressSink& progress, std::vector<std::string>& warnings) {
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(settings, name.starts_with(kDataSets) ? name : std::string(kDataSets) + name);
  std::string commit = hub.cache.commit_of("main").value_or("");
  const std::optional<HubListing> cached = commit.empty() ? std::nullopt : hub.cache.listing(commit);
  const auto is_cached = [&] {
    return cached &&
           std::ranges::all_of(choose(*cached), [&](const HubFile& file) { return hub.cache.has(commit, file); });
  };
  if (settings.offline && !is_cached()) {
    throw Error({.file = name,
                 .cause = "there is no such file, HF_HUB_OFFLINE is set, and the cache lacks that data set's files",
                 .remedy = "check the path, or unset HF_HUB_OFFLINE to download them"});
  }
  try {
    if (!settings.offline) commit = hub.client.commit_of("main");
  } catch (const Error& error) {
    if (!is_cached()) throw;
    warnings.push_back(fmt::format("the hub gave no answer for {}, so the cached copy is used: {}", name,
                                   without_local_paths(error.problem().cause)));
  }
  const HubListing listing = hub.list(commit);
  const std::vector<HubFile> files = choose(listing);
  hub.fetch(commit, files, progress);
  hub.cache.remember("main", commit, listing);
  return mapped(files, [&](const HubFile& file) { return hub.cache.snapshot(commit) / file.name; });
}

Path locate_side_files(const ModelRequest& request) {
  if (is_folder(request.name)) return request.name;
  require_repository(request);
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(settings, request.name);
  const CachedSnapshot cached(hub.cache, revision_of(request));
  const std::optional<std::string> commit = current_commit(hub.client, request, settings, cached);
  if (!commit) return cached.folder;
  const HubListing listing = hub.list(*commit);
  const auto fetch_one = [&](const HubFile& file) { hub.fetch(*commit, {file}); };
  hub.fetch(*commit, select_planning_files(hub.name, listing));
  std::vector<HubFile> files = select_other_files(hub.name, listing, hub.cache.snapshot(*commit), fetch_one);
  std::erase_if(files, [](const HubFile& file) { return file.name.ends_with(".safetensors"); });
  hub.fetch(*commit, files, request.progress);
  return hub.cache.snapshot(*commit);
}

ModelOutline fetch_outline(const ModelRequest& request) {
  require_repository(request);
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(settings, request.name);
  const CachedSnapshot cached(hub.cache, revision_of(request));
  const std::optional<std::string> commit = current_commit(hub.client, request, settings, cached);
  if (!commit) return outline_of(cached);
  if (const CachedSnapshot current(hub.cache, *commit); current.is_complete()) return outline_of(current);

  const HubListing listing = hub.list(*commit);
  const Path snapshot = hub.cache.snapshot(*commit);
  hub.fetch(*commit, select_planning_files(hub.name, listing));
  Field config = config_in(snapshot);
  const std::vector<HubFile> weights = select_weights(hub.name, listing, snapshot);
  if (weights.empty()) return {std::move(config), std::nullopt};

  TensorSet tensors(snapshot, /*has_data=*/false);
  add_hub_headers(settings, hub.name, *commit, weights, request.progress, tensors);
  if (listing.contains(kWeightsIndexFile)) {
    require_true_index(read_weight_map(snapshot / kWeightsIndexFile), tensors, listing.contains(kSingleWeightsFile),
                       [&](const std::string& name) { return (Path(hub.name) / name).lexically_normal(); });
  }
  return {std::move(config), std::move(tensors)};
}

}  // namespace tare
