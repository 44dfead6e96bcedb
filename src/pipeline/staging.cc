#include "pipeline/staging.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/disk_space.h"
#include "base/error.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/model_files.h"

namespace tare {
namespace {

constexpr std::string_view kConfig = "config.json";
// In the work folder while files are being moved: whatever the output holds then is tare's to replace. It lists the
// new files, until a later run has taken them back.
constexpr std::string_view kMovingMark = "moving";
constexpr std::string_view kRanksLock = "ranks";

// Hidden entries, such as .git, are the user's and stay.
std::vector<Path> visible_entries(const Path& folder) {
  std::vector<Path> entries = list_folder(folder);
  std::erase_if(entries, [](const Path& entry) {
    return entry.filename().native().starts_with('.') || entry.filename() == "lost+found";
  });
  return entries;
}

bool is_config(const Path& entry) { return entry.filename() == kConfig; }

// Such as a training run's, which an overwrite must not take with it.
bool is_foreign_folder(const Path& entry) { return is_folder(entry) && !is_side_file(entry.filename() / "any.jinja"); }

}  // namespace

void Staging::protect(const Path& input, const Path& output) {
  if (!is_within(input, output)) return;
  throw Error({.file = output,
               .cause = fmt::format("writing here would replace {}, which this job reads", input.string()),
               .remedy = "choose another output folder, or move that input out of it"});
}

Staging::Staging(Path output, bool overwrite) : output_(std::move(output)), work_(output_ / ".tare-staging") {
  if (world().leads()) begin(overwrite);
  world().wait();
  if (world().leads() || !is_file(work_ / kRanksLock)) return;
  lock_ = File::open(work_ / kRanksLock);
  lock_->lock_shared();
}

void Staging::begin(bool overwrite) {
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
  if (!lock_->try_lock() || !File::open_or_create(work_ / kRanksLock).try_lock()) {
    throw Error({.file = output_,
                 .cause = "another run of tare is writing to it",
                 .remedy = "wait for that run, or choose another output folder"});
  }
  try {
    unfinished_ = path_exists(work_ / kMovingMark) && !path_exists(output_ / kConfig);
    undo_moves();
    require_replaceable(overwrite);
    replaced_ = visible_entries(output_);
    if (!is_file(state_file())) clear();
  } catch (...) {
    clean_up();
    throw;
  }
}

// Of a commit that was cut off.
void Staging::undo_moves() const {
  const std::string names = is_file(work_ / kMovingMark) ? read_file(work_ / kMovingMark, 64 * kMiB) : "";
  if (names.empty()) return;
  if (!path_exists(folder() / kConfig)) {
    clear();  // It had made its last move.
  } else if (unfinished_) {
    for (const std::string_view name : split(names, '/')) {
      if (!path_exists(folder() / name) && path_exists(output_ / name)) rename_path(output_ / name, folder() / name);
    }
  }
  write_file(work_ / kMovingMark, "");
}

void Staging::clear() const {
  if (!world().leads()) return;
  remove_path(state_file());
  for (const Path& part : {scratch(), folder()}) {
    remove_path(part);
    make_folders(part);
  }
}

Staging::~Staging() { clean_up(); }

void Staging::clean_up() noexcept {
  if (!world().leads() || (!committed_ && is_file(state_file()))) return;
  try_remove(state_file());  // First, since it must never outlast what it speaks of.
  try_remove(unfinished_ ? folder() : work_);
  for (const Path& made : created_) remove_if_empty(made);
}

void Staging::require_replaceable(bool overwrite) const {
  const std::vector<Path> entries = visible_entries(output_);
  if (const auto foreign = std::ranges::find_if(entries, is_foreign_folder); foreign != entries.end()) {
    throw Error(
        {.file = output_,
         .cause = fmt::format("it holds the folder {}, which tare will not remove", foreign->filename().string()),
         .remedy = "choose a new or empty folder"});
  }
  if (entries.empty() || unfinished_) return;
  const auto is_weights = [](const Path& entry) { return entry.extension() == ".safetensors"; };
  if (!path_exists(output_ / kConfig) || std::ranges::none_of(entries, is_weights)) {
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
  require_disk_space(output_, bytes, "the job", "free some space, or write to another disk");
}

void Staging::commit() {
  if (!world().leads()) lock_.reset();  // NFS would keep an open file, and so its folder.
  world().wait();
  if (!world().leads()) return;
  const Path aside = work_ / "old";
  remove_path(aside);
  make_folders(aside);
  std::string names;
  for (const Path& entry : list_folder(folder())) names += (names.empty() ? "" : "/") + entry.filename().native();
  replace_file(work_ / kMovingMark, names);
  sync_folder(work_);
  const bool was_unfinished = std::exchange(unfinished_, true);
  std::vector<Path> moved_out;
  std::vector<Path> moved_in;
  const auto move = [](const Path& entry, const Path& to, std::vector<Path>& moved) {
    rename_path(entry, to / entry.filename());
    moved.push_back(to / entry.filename());
  };
  try {
    const std::vector<Path> present = list_folder(output_);
    std::ranges::stable_partition(replaced_, is_config);
    for (const Path& old : replaced_) {
      if (std::ranges::binary_search(present, old)) move(old, aside, moved_out);
    }
    sync_folder(output_);  // After a power cut, the old config.json must not be found beside new weights.
    for (const Path& entry : list_folder(folder())) {
      if (!is_config(entry)) move(entry, output_, moved_in);
    }
    sync_folder(output_);
    move(folder() / kConfig, output_, moved_in);
    sync_folder(output_);
  } catch (const Error&) {
    // Backwards, so that the new config.json goes first and the old one returns last.
    for (const Path& entry : std::views::reverse(moved_in)) rename_path(entry, folder() / entry.filename());
    for (const Path& old : std::views::reverse(moved_out)) rename_path(old, output_ / old.filename());
    unfinished_ = was_unfinished;
    throw;
  }
  unfinished_ = false;
  committed_ = true;
}

}  // namespace tare
