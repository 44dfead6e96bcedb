#include "io/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <exception>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

constexpr int kFolderLevels = 3;
constexpr int64_t kMaxMembers = 1'000'000;

using Wanted = std::function<bool(std::string_view name)>;
using Visit = std::function<void(Member)>;

bool is_hidden(std::string_view part) {
  return (part.starts_with('.') && part != "." && part != "..") || part == "__MACOSX";
}

void walk(const Path& folder, int levels, const Wanted& wanted, int64_t max_bytes, const Visit& visit) {
  for (const Path& path : list_folder(folder)) {
    const std::string name = path.filename();
    if (is_hidden(name)) continue;
    if (is_folder(path)) {
      if (levels > 0) walk(path, levels - 1, wanted, max_bytes, visit);
    } else if (wanted(name)) {
      File::open(path);  // Refuses a pipe, which would wait for ever.
      visit({name, path, read_file(path, max_bytes)});
    }
  }
}

// libarchive gives names in the thread's character set, and none that this cannot spell.
class Utf8Names {
 public:
  Utf8Names() = default;
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() {
    ::uselocale(previous_);
    if (locale_ != nullptr) ::freelocale(locale_);
  }

 private:
  locale_t locale_ = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t previous_ = ::uselocale(locale_);
};

}  // namespace

// This gives libarchive its bytes through File, so that read errors are tare's own.
class Archive {
 public:
  // With `takes_any`, a file that is no archive counts as one of a single entry, and may be a pipe.
  Archive(const Path& path, int64_t max_total, bool takes_any = false)
      : path_(path),
        is_pipe_(takes_any && !is_file(path)),
        file_(is_pipe_ ? File::open_stream(path) : File::open(path)),
        size_(is_pipe_ ? 0 : file_->size()),
        max_total_(max_total) {
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
          archive_read_support_filter_zstd, archive_read_support_format_tar, archive_read_support_format_zip}) {
      support(handle_.get());
    }
    if (takes_any) {
      archive_read_support_format_raw(handle_.get());
      archive_read_support_format_empty(handle_.get());
    }
    if (!is_pipe_) archive_read_set_seek_callback(handle_.get(), seek);
    if (archive_read_open(handle_.get(), this, nullptr, read, nullptr) == ARCHIVE_OK) return;
    if (takes_any) fail("", "it is damaged or cut short");
    refuse_lfs_pointer(path, read_start(path, 64));
    fail("", "it is neither a folder nor a whole tar or zip archive");
  }

  Archive(std::string_view zip, Path path, int64_t max_total) : path_(std::move(path)), max_total_(max_total) {
    archive_read_support_format_zip(handle_.get());
    if (archive_read_open_memory(handle_.get(), zip.data(), zip.size()) != ARCHIVE_OK) fail("", "it is no zip archive");
  }

  // Returns null after the last entry.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status == ARCHIVE_EOF) return nullptr;
    if (status < ARCHIVE_WARN) fail("", "the archive is damaged or cut short");
    if (archive_entry_pathname(entry) == nullptr) fail("", "the name of a file in it cannot be read");
    unpacked_ += std::clamp<int64_t>(archive_entry_size(entry), 0, 2 * max_total_);
    if (unpacked_ <= max_total_ && ++members_ <= kMaxMembers) return entry;
    throw Error(
        {.file = path_,
         .cause = fmt::format("it holds more than the limit of {} or {} files", format_size(max_total_), kMaxMembers),
         .remedy = "unpack the files that are needed, and give their folder"});
  }

  bool is_lone_file() const { return archive_format(handle_.get()) == ARCHIVE_FORMAT_RAW; }
  int64_t bytes_taken() const { return archive_filter_bytes(handle_.get(), -1); }

  // Gives fewer bytes only at the entry's end.
  std::string next_bytes(const std::string& name, int64_t count) {
    std::string bytes(count, '\0');
    const la_ssize_t given = archive_read_data(handle_.get(), bytes.data(), bytes.size());
    if (given < 0) fail(name, "it cannot be unpacked");
    bytes.resize(given);
    return bytes;
  }

  std::string contents(const std::string& name, int64_t max_bytes) {
    std::string bytes;
    for (std::string block; !(block = next_bytes(name, 64 * kKiB)).empty();) {
      bytes += block;
      if (std::ssize(bytes) <= max_bytes) continue;
      throw Error({.file = path_,
                   .place = name,
                   .cause = fmt::format("it is larger than the limit of {}", format_size(max_bytes)),
                   .remedy = "check that it is the right file"});
    }
    return bytes;
  }

 private:
  [[noreturn]] void fail(const std::string& place, const std::string& cause) const {
    if (failure_) std::rethrow_exception(failure_);
    const char* detail = archive_error_string(handle_.get());
    throw Error({.file = path_,
                 .place = place,
                 .cause = detail != nullptr ? fmt::format("{} ({})", cause, detail) : cause,
                 .remedy = "get the archive again, or unpack it and give the folder"});
  }

  static la_ssize_t read(archive* /*handle*/, void* self, const void** data) {
    Archive& reader = *static_cast<Archive*>(self);
    const File& file = reader.file_.value();  // NOLINT(*-optional-access): only a file is read through this.
    try {
      if (reader.is_pipe_) {
        reader.block_ = file.read_next(kBlock);
      } else {
        reader.block_.resize(std::clamp<int64_t>(reader.size_ - reader.offset_, 0, kBlock));
        file.read(reader.offset_, std::as_writable_bytes(std::span(reader.block_)));
      }
    } catch (const Error&) {
      reader.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    reader.offset_ += std::ssize(reader.block_);
    *data = reader.block_.data();
    return std::ssize(reader.block_);
  }

  static la_int64_t seek(archive* /*handle*/, void* self, la_int64_t offset, int from) {
    Archive& reader = *static_cast<Archive*>(self);
    if (from == SEEK_END) reader.offset_ = reader.size_;
    if (from == SEEK_SET) reader.offset_ = 0;
    return reader.offset_ += std::clamp<int64_t>(offset, -reader.offset_, reader.size_ - reader.offset_);
  }

  static constexpr int64_t kBlock = 256 * kKiB;

  Path path_;
  bool is_pipe_ = false;
  std::optional<File> file_;
  int64_t size_ = 0;
  int64_t max_total_;
  int64_t offset_ = 0;
  std::string block_;
  std::exception_ptr failure_;
  int64_t unpacked_ = 0;
  int64_t members_ = 0;
  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_read_new(), archive_read_free};
};

Unpacker::Unpacker(const Path& path) : archive_(std::make_unique<Archive>(path, kGiB * kGiB, true)) {}
Unpacker::~Unpacker() = default;

std::optional<std::string> Unpacker::next() {
  const Utf8Names names;
  while (archive_entry* entry = archive_->next()) {
    member_ = archive_->is_lone_file() ? "" : archive_entry_pathname(entry);
    std::ranges::replace(member_, '\\', '/');
    if (archive_entry_filetype(entry) == AE_IFREG && std::ranges::none_of(split(member_, '/'), is_hidden))
      return member_;
  }
  return std::nullopt;
}

std::string Unpacker::read(int64_t count) { return archive_->next_bytes(member_, count); }
int64_t Unpacker::bytes_taken() const { return archive_->bytes_taken(); }

std::vector<Member> unpack_members(std::string_view bytes, const std::string& file, int64_t max_total) {
  const Utf8Names names;
  Archive archive(bytes, file, max_total);
  std::vector<Member> members;
  while (archive_entry* entry = archive.next()) {
    const std::string name = archive_entry_pathname(entry);
    members.push_back({name, fmt::format("{}/{}", file, name), archive.contents(name, max_total)});
    max_total -= std::ssize(members.back().bytes);
  }
  return members;
}

void for_each_member(const Path& path, const Wanted& wanted, int64_t max_bytes, const Visit& visit, int64_t max_total) {
  if (is_folder(path)) return walk(path, kFolderLevels, wanted, max_bytes, visit);
  const Utf8Names names;
  Archive archive(path, max_total);
  while (archive_entry* entry = archive.next()) {
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    std::string inner = archive_entry_pathname(entry);
    std::ranges::replace(inner, '\\', '/');
    const std::vector<std::string_view> parts = split(inner, '/');
    if (std::ranges::count(parts, "..") > 0) {
      throw Error({.file = path,
                   .place = inner,
                   .cause = "its path has \"..\", and so leads out of the archive",
                   .remedy = "pack the files again from within their folder"});
    }
    if (std::ranges::any_of(parts, is_hidden) || !wanted(parts.back())) continue;
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) {
      throw Error({.file = path,
                   .place = inner,
                   .cause = "it is a link, not a file",
                   .remedy = "pack it with tar's --dereference --hard-dereference"});
    }
    visit({std::string(parts.back()), fmt::format("{}/{}", path.native(), inner), archive.contents(inner, max_bytes)});
  }
}

}  // namespace tare
