#include "hub/cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <chrono>
#include <memory>
#include <random>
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
  JsonObject files;
  for (const auto& [name, file] : listing) {
    files.emplace_back(name, JsonObject{{"size", file.size}, {"blob_id", file.hash}});
  }
  return dump_json(Json(JsonObject{{"format_version", kListingVersion}, {"files", std::move(files)}}), 1);
}

// tare's partial files have these as the first four of their eight hex digits. huggingface_hub's are left alone, since
// they may be in use, and Xet does not fill them in order.
constexpr std::string_view kOwnDigits = "7a4e";
constexpr std::string_view kExtension = ".incomplete";

Path new_partial_name(Path blob) {
  return blob += fmt::format(".{}{:04x}{}", kOwnDigits, std::random_device()() & 0xFFFF, kExtension);
}

std::vector<Path> leftovers_of(const Path& blob) {
  const std::string hash = blob.filename();
  std::vector<Path> entries = is_folder(blob.parent_path()) ? list_folder(blob.parent_path()) : std::vector<Path>();
  std::erase_if(entries, [&](const Path& entry) {
    const std::string name = entry.filename();
    return entry.extension() != kExtension ||
           (entry.stem() != hash && !name.starts_with(fmt::format("{}.{}", hash, kOwnDigits)));
  });
  return entries;
}

std::optional<File> longest_of(const std::vector<Path>& leftovers, int64_t size) {
  std::optional<File> longest;
  for (const Path& path : leftovers) {
    try {
      File file = File::open(path);
      if (file.size() <= size && (!longest || file.size() > longest->size())) longest = std::move(file);
    } catch (const Error&) {
      // Another process may rename it at any moment.
    }
  }
  return longest;
}

// The hub names a large file by its SHA-256, and a small one as Git does.
bool has_hash(const File& file, const std::string& hash, const std::function<void()>& on_tick) {
  const bool is_git = hash.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  expect(context != nullptr && EVP_DigestInit_ex(context.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  const std::string header = fmt::format("blob {}", file.size());
  if (is_git) EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);
  file.read_pieces(kMiB, [&](int64_t /*offset*/, std::span<const std::byte> bytes) {
    EVP_DigestUpdate(context.get(), bytes.data(), bytes.size());
    on_tick();
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), "")) == hash;
}

// A download on its way into the hub's cache. Like huggingface_hub's, it is in a file of this process's own,
// HASH.XXXXXXXX.incomplete, because some cluster file systems grant a lock to everyone who asks.
class PartialBlob {
 public:
  // It starts with what an earlier run left, which is copied, not renamed, so that no two processes ever write to one
  // file. `blob` is named after the hash of its `size` bytes.
  PartialBlob(Path blob, int64_t size) : blob_(std::move(blob)), file_(File::create(new_partial_name(blob_))) {
    std::vector<Path> leftovers = leftovers_of(blob_);
    std::erase(leftovers, file_.path());
    if (const std::optional<File> longest = longest_of(leftovers, size)) longest->copy_into(file_);
    for (const Path& leftover : leftovers) try_remove(leftover);
  }
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  // Unless it is empty, the partial file stays on disk for a later run.
  ~PartialBlob() {
    std::error_code ignored;
    if (std::filesystem::file_size(file_.path(), ignored) == 0) try_remove(file_.path());
  }

  const File& file() const { return file_; }

  // Moves it into place if it has the right hash, and otherwise empties it. `on_tick` is called now and then.
  bool commit(const std::function<void()>& on_tick) {
    if (!has_hash(file_, blob_.filename(), on_tick)) {
      file_.resize(0);
      return false;
    }
    if (!path_exists(file_.path())) {  // `hf cache prune`, or a process that the lock let through, has removed it.
      File named = File::create(new_partial_name(blob_));
      file_.copy_into(named);
      file_ = std::move(named);
    }
    file_.sync();
    rename_path(file_.path(), blob_);
    return true;
  }

 private:
  Path blob_;
  File file_;
};

void download_blob(const Path& blob, const HubFile& file, const std::function<void(const File&)>& complete,
                   const std::function<void()>& on_tick) {
  make_folders(blob.parent_path());
  PartialBlob partial(blob, file.size);
  // The fault may lie in what an earlier run left, so a resumed download gets a second try from its start.
  for (int tries = partial.file().size() > 0 ? 2 : 1; tries > 0; --tries) {
    complete(partial.file());
    if (partial.commit(on_tick)) return;
  }
  throw Error({.fault = Fault::kMachine,
               .place = file.name,
               .cause = fmt::format("the download is corrupt: it does not have the hub's hash, {}", file.hash),
               .remedy = "try again; if it persists, a proxy, a mirror or the disk is changing the file"});
}

}  // namespace

std::string with_repository_kind(const std::string& repository) {
  return split(repository, '/').size() == 3 ? repository : "models/" + repository;
}

HubListing listing_of(const Path& snapshot) {
  const Path real = real_path(snapshot);
  const std::optional<std::string> repository = repository_of(real);
  if (!repository || !is_hash(real.filename().native())) return {};
  const HubCache cache(real.parent_path().parent_path().parent_path(), *repository);
  return cache.listing(real.filename()).value_or(HubListing());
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
  const std::optional<File> longest = longest_of(leftovers_of(blob(file)), file.size);
  return longest ? longest->size() : 0;
}

File HubCache::lock(const HubFile& file, const std::function<void()>& on_wait) const {
  // huggingface_hub sets this mode whatever the umask, so that all users of a shared cache can take the lock.
  constexpr std::filesystem::perms kMode{0664};
  make_folders(locks_);
  while (true) {
    // It is reopened each time, since its holder may remove it.
    File held = File::open_or_create(locks_ / (file.hash + ".lock"));
    std::error_code not_the_owner;
    std::filesystem::permissions(held.path(), kMode, not_the_owner);
    if (held.try_lock()) return held;
    on_wait();
    std::this_thread::sleep_for(kLockPoll);
  }
}

void HubCache::add(const std::string& commit, const HubFile& file, const std::function<void(const File&)>& complete,
                   const std::function<void()>& on_wait) const {
  expect(is_inner_name(file.name));
  const Path contents = blob(file);
  const Path link = snapshot(commit) / file.name;
  const File held = lock(file, on_wait);
  if (has(commit, file)) return;
  const bool is_new = size_or_none(contents) != file.size;
  if (is_new) download_blob(contents, file, complete, on_wait);
  make_folders(link.parent_path());
  try {
    make_link(contents.lexically_relative(link.parent_path()), link);
  } catch (const Error&) {
    if (!is_new) throw;
    rename_path(contents, link);  // huggingface_hub does the same on a file system without links.
  }
}

Path HubCache::blob(const HubFile& file) const {
  if (is_hash(file.hash)) return folder_ / "blobs" / file.hash;
  throw Error({.fault = Fault::kMachine,
               .place = file.name,
               .cause = fmt::format("the hub gives its hash as \"{}\", which is none", printable(file.hash, 80)),
               .remedy = "check HF_ENDPOINT, and for a gated repository HF_TOKEN"});
}

// The name differs from huggingface_hub's, which would refuse an offline snapshot that lacks any listed file.
Path HubCache::own_listing(const std::string& commit) const { return folder_ / "trees" / (commit + ".tare.json"); }

}  // namespace tare
