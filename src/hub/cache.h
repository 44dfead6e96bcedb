// Reads and writes huggingface_hub's cache, so that neither program downloads what the other has.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"

namespace tare {

struct HubFile {
  std::string name;  // This is its path in the repository.
  std::string hash;  // This is its etag: the SHA-256 of a large file, or Git's hash of a small one.
  int64_t size = 0;
};

// The files of one commit, by name. Names and hashes are the server's: HubCache checks those that it uses.
using HubListing = std::map<std::string, HubFile>;

// Returns "models/ORG/NAME". A data set's name has its kind already: "datasets/ORG/NAME".
std::string with_repository_kind(const std::string& repository);

// Returns all files of the snapshot's commit, also those that were not downloaded. Any other folder has none.
HubListing listing_of(const Path& snapshot);

// One repository in huggingface_hub's cache:
//   models--ORG--NAME/blobs/HASH             contents; HASH.XXXXXXXX.incomplete while they arrive
//                     snapshots/COMMIT/FILE  a relative link to a blob
//                     refs/REVISION          a commit's hash
//                     trees/COMMIT.json      a listing
//   .locks/models--ORG--NAME/HASH.lock       held by whoever writes that blob
class HubCache {
 public:
  HubCache(const Path& root, const std::string& repository);

  const Path& folder() const { return folder_; }
  Path snapshot(const std::string& commit) const;

  // These return nothing if the cache's record is missing or damaged.
  std::optional<std::string> commit_of(const std::string& revision) const;
  std::optional<HubListing> listing(const std::string& commit) const;
  // Records the revision's commit and its listing. It does nothing in a cache that cannot be written.
  void remember(const std::string& revision, const std::string& commit, const HubListing& listing) const;

  // The file must be in the snapshot, with the right size.
  bool has(const std::string& commit, const HubFile& file) const;
  int64_t bytes_held(const HubFile& file) const;  // This counts a partial download too.

  // Puts the file in the snapshot. Unless its blob is there, `complete` gets the part that has arrived so far.
  // Contents without the file's hash are an Error, and are not kept. `on_wait` is called now and then while they are
  // checked, or while another process holds the lock.
  void add(const std::string& commit, const HubFile& file, const std::function<void(const File&)>& complete,
           const std::function<void()>& on_wait) const;

 private:
  Path blob(const HubFile& file) const;
  File lock(const HubFile& file, const std::function<void()>& on_wait) const;
  Path own_listing(const std::string& commit) const;

  Path folder_;
  Path locks_;
};

}  // namespace tare
