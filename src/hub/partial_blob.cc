#include "hub/partial_blob.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/matrix.h"
#include "base/sizes.h"

namespace tare {
namespace {

// tare's partial files have these as the first four of their eight hex digits. huggingface_hub's are left alone, since
// they may be in use, and Xet does not fill them in order.
constexpr std::string_view kOwnDigits = "7a4e";
constexpr std::string_view kExtension = ".incomplete";

Path new_name(Path blob) {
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

void read_through(const File& file, const std::function<void(int64_t offset, std::span<const std::byte>)>& take) {
  std::vector<std::byte> bytes;
  for (const Range part : cut(file.size(), kMiB)) {
    bytes.resize(part.count);
    file.read(part.first, bytes);
    take(part.first, bytes);
  }
}

void copy_into(const File& from, const File& to) {
  read_through(from, [&](int64_t offset, std::span<const std::byte> bytes) { to.write(offset, bytes); });
}

// The hub names a large file by its SHA-256, and a small one as Git does.
bool has_hash(const File& file, const std::string& hash, const std::function<void()>& on_tick) {
  const bool is_git = hash.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  expect(context != nullptr && EVP_DigestInit_ex(context.get(), is_git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  const std::string header = fmt::format("blob {}", file.size());
  if (is_git) EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);
  read_through(file, [&](int64_t /*offset*/, std::span<const std::byte> bytes) {
    EVP_DigestUpdate(context.get(), bytes.data(), bytes.size());
    on_tick();
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned int length = 0;
  EVP_DigestFinal_ex(context.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), "")) == hash;
}

}  // namespace

// A leftover is copied, not renamed, so that no two processes ever write to one file.
PartialBlob::PartialBlob(Path blob, int64_t size) : blob_(std::move(blob)), file_(File::create(new_name(blob_))) {
  std::vector<Path> leftovers = leftovers_of(blob_);
  std::erase(leftovers, file_.path());
  if (const std::optional<File> longest = longest_of(leftovers, size)) copy_into(*longest, file_);
  for (const Path& leftover : leftovers) try_remove(leftover);
}

PartialBlob::~PartialBlob() {
  std::error_code ignored;
  if (std::filesystem::file_size(file_.path(), ignored) == 0) try_remove(file_.path());
}

int64_t PartialBlob::bytes_left(const Path& blob, int64_t size) {
  const std::optional<File> longest = longest_of(leftovers_of(blob), size);
  return longest ? longest->size() : 0;
}

bool PartialBlob::commit(const std::function<void()>& on_tick) {
  if (!has_hash(file_, blob_.filename(), on_tick)) {
    file_.resize(0);
    return false;
  }
  if (!path_exists(file_.path())) {  // `hf cache prune`, or a process that the lock let through, has removed it.
    File named = File::create(new_name(blob_));
    copy_into(file_, named);
    file_ = std::move(named);
  }
  file_.sync();
  rename_path(file_.path(), blob_);
  return true;
}

}  // namespace tare
