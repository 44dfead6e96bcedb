#include "pipeline/staging.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

constexpr std::string_view kConfig = "config.json";
// In the work folder while files are being moved: whatever the output holds then is tare's to replace.
constexpr std::string_view kMovingMark = "moving";

// Hidden entries, such as .git, are the user's and stay.
std::vector<Path> visible_entries(const Path& folder) {
  std::vector<Path> entries = list_folder(folder);
  std::erase_if(entries, [](const Path& entry) {
    return entry.filename().native().starts_with('.') || entry.filename() == "lost+found";
  });
  return entries;
}

}  // namespace

void Staging::protect(const Path& input, const Path& output) {
  if (!is_within(input, output)) return;
  throw Error({.file = output,
               .cause = fmt::format("writing here would replace {}, which this job reads", input.string()),
               .remedy = "choose another output folder"});
}

Staging::Staging(Path output, bool overwrite) : output_(std::move(output)), work_(output_ / ".tare-staging") {
  if (path_exists(output_) && !is_folder(output_)) {
    throw Error(
        {.file = output_, .cause = "it is a file, but the output is a folder", .remedy = "choose another name"});
  }
  if (is_folder(output_) && !path_exists(work_)) require_replaceable(overwrite);
  for (Path missing = real_path(output_); !path_exists(missing); missing = missing.parent_path()) {
    created_.push_back(missing);
  }

  make_folders(work_);
  lock_ = File::open_or_create(work_ / "lock");
  if (!lock_->try_lock()) {
    throw Error({.file = output_,
                 .cause = "another run of tare is writing to it",
                 .remedy = "wait for that run, or choose another output folder"});
  }
  try {
    replacing_ = path_exists(work_ / kMovingMark);
    require_replaceable(overwrite);
    remove_path(folder());
    make_folders(folder());
  } catch (...) {
    clean_up();
    throw;
  }
}

Staging::~Staging() { clean_up(); }

void Staging::clean_up() noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(replacing_ ? folder() : work_, ignored);
  for (const Path& made : created_) std::filesystem::remove(made, ignored);  // Only if it is empty.
}

void Staging::require_replaceable(bool overwrite) const {
  const std::vector<Path> entries = visible_entries(output_);
  const bool has_config = path_exists(output_ / kConfig);
  if (entries.empty() || (replacing_ && !has_config)) return;
  const auto is_weights = [](const Path& entry) { return entry.extension() == ".safetensors"; };
  if (!has_config || std::ranges::none_of(entries, is_weights)) {
    throw Error({.file = output_,
                 .cause = fmt::format("it holds {}, and is not a checkpoint", entries[0].filename().string()),
                 .remedy = "choose a new or empty folder"});
  }
  if (overwrite) return;
  throw Error({.file = output_,
               .cause = "it already holds a finished checkpoint",
               .remedy = "pass --overwrite to replace it, or choose another output folder"});
}

void Staging::require_space(int64_t bytes) const {
  const int64_t available = free_space(work_);
  if (bytes <= available) return;
  throw Error({.fault = Fault::kMachine,
               .file = output_,
               .cause = fmt::format("the job needs {} on this disk, which has only {} free", format_size(bytes),
                                    format_size(available)),
               .remedy = "free some space, or write to another disk"});
}

void Staging::commit() {
  write_file(work_ / kMovingMark, "");
  sync_folder(work_);
  replacing_ = true;
  remove_path(output_ / kConfig);
  for (const Path& old : visible_entries(output_)) remove_path(old);
  for (const Path& entry : list_folder(folder())) {
    if (entry.filename() != kConfig) rename_path(entry, output_ / entry.filename());
  }
  sync_folder(output_);
  rename_path(folder() / kConfig, output_ / kConfig);
  try {
    sync_folder(output_);
  } catch (const Error&) {
    remove_path(output_ / kConfig);  // A run that fails leaves nothing loadable.
    throw;
  }
  replacing_ = false;
}

}  // namespace tare
