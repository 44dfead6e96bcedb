#include "io/hub_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/field.h"
#include "io/model_files.h"

namespace tare {
namespace {

constexpr int kListingVersion = 1;
constexpr std::chrono::milliseconds kLockPoll{100};

int64_t size_or_none(const Path& path) { return is_file(path) ? File::open(path).size() : -1; }

std::optional<HubListing> read_listing(const Path& path) try {
  const Field root = Field::read(path);
  if (root["format_version"].integer() != kListingVersion) return std::nullopt;
  HubListing listing;
  for (const auto& [name, entry] : root["files"].members()) {
    const std::string hash = entry["lfs_sha256"].or_else(entry["blob_id"]).string();
    const int64_t size = entry["size"].integer();
    // To those without access, the hub lists a gated repository with asterisks for hashes.
    if (!is_hash(hash) || size < 0) return std::nullopt;
    listing[name] = {.name = name, .hash = hash, .size = size};
  }
  return listing;
} catch (const Error&) {
  return std::nullopt;
}

std::string listing_text(const HubListing& listing) {
  Json::Object files;
  for (const auto& [name, file] : listing) {
    files.emplace_back(name, Json::Object{{"size", file.size}, {"blob_id", file.hash}});
  }
  return Json(Json::Object{{"format_version", kListingVersion}, {"files", std::move(files)}}).dump(1);
}

}  // namespace

std::string with_repository_kind(const std::string& repository) {
  return split(repository, '/').size() == 3 ? repository : "models/" + repository;
}

std::optional<std::string> repository_of(const Path& snapshot) {
  constexpr std::string_view kPrefix = "models--";
  std::string name = snapshot.parent_path().parent_path().filename();
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.erase(0, kPrefix.size());
  const size_t dashes = name.find("--");
  return dashes != std::string::npos ? name.replace(dashes, 2, "/") : name;
}

HubCache::HubCache(const Path& root, const std::string& repository)
    : folder_(root / fmt::format("{}", fmt::join(split(with_repository_kind(repository), '/'), "--"))),
      locks_(root / ".locks" / folder_.filename()) {}

Path HubCache::snapshot(const std::string& commit) const {
  expect(is_hash(commit));
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_hash(revision)) return revision;
  const Path ref = folder_ / "refs" / revision;
  if (const int64_t size = size_or_none(ref); size < 0 || size > kKiB) return std::nullopt;
  const std::string commit(trim(read_file(ref, kKiB)));
  return is_hash(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<HubListing> HubCache::listing(const std::string& commit) const {
  if (auto own = read_listing(own_listing(commit))) return own;
  return read_listing(folder_ / "trees" / (commit + ".json"));
}

void HubCache::remember(const std::string& revision, const std::string& commit, const HubListing& listing) const try {
  if (commit_of(revision) != commit) replace_file(folder_ / "refs" / revision, commit);
  if (!this->listing(commit)) replace_file(own_listing(commit), listing_text(listing));
} catch (const Error&) {
  return;  // The snapshot is whole, and a cache that is shared read-only should serve it.
}

bool HubCache::has(const std::string& commit, const HubFile& file) const {
  return is_inner_name(file.name) && size_or_none(snapshot(commit) / file.name) == file.size;
}

int64_t HubCache::bytes_held(const HubFile& file) const {
  if (size_or_none(blob(file)) == file.size) return file.size;
  try {
    const int64_t partial = File::open(partial_blob(file)).size();
    return partial <= file.size ? partial : 0;
  } catch (const Error&) {
    return 0;  // Caught, not tested for: another process may rename it at any moment.
  }
}

void HubCache::add(const std::string& commit, const HubFile& file, const std::function<void(const File&)>& complete,
                   const std::function<void()>& on_wait) const {
  expect(is_inner_name(file.name));
  const Path contents = blob(file);
  const Path link = snapshot(commit) / file.name;
  make_folders(locks_);
  const File lock = File::open_or_create(locks_ / (file.hash + ".lock"));
  while (!lock.try_lock()) {
    on_wait();
    std::this_thread::sleep_for(kLockPoll);
  }
  if (has(commit, file)) return;
  const bool is_new = size_or_none(contents) != file.size;
  if (is_new) {
    make_folders(contents.parent_path());
    const File partial = File::open_or_create(partial_blob(file));
    complete(partial);
    partial.sync();
    rename_path(partial.path(), contents);
  }
  make_folders(link.parent_path());
  try {
    make_link(contents.lexically_relative(link.parent_path()), link);
  } catch (const Error&) {
    if (!is_new) throw;
    rename_path(contents, link);  // As huggingface_hub does on a file system without links.
  }
}

Path HubCache::blob(const HubFile& file) const {
  if (is_hash(file.hash)) return folder_ / "blobs" / file.hash;
  throw Error({.fault = Fault::kMachine,
               .place = file.name,
               .cause = fmt::format("the hub gives its hash as \"{}\", which is none", printable(file.hash, 80)),
               .remedy = "check HF_ENDPOINT, and for a gated repository HF_TOKEN"});
}

Path HubCache::partial_blob(const HubFile& file) const { return blob(file) += ".incomplete"; }

// Not under huggingface_hub's name: given a listing, it refuses offline a snapshot that lacks any listed file.
Path HubCache::own_listing(const std::string& commit) const { return folder_ / "trees" / (commit + ".tare.json"); }

}  // namespace tare
