#include "pipeline/resume/staging.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/disk_space.h"
#include "base/error.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/checksum.h"
#include "io/file_kinds.h"
#include "io/gguf_files.h"
#include "io/model_files.h"
#include "pipeline/resume/own_files.h"

namespace tare {
namespace {

// This file is in the work folder during a commit. Until a later run has undone the moves, it has a line for each file:
// "-NAME" for an old one that goes, and "+NAME" for a new one.
constexpr std::string_view kMovingMark = "moving";
constexpr std::string_view kRanksLock = "ranks";
constexpr std::string_view kAside = "old";

// Hidden entries, such as .git, are the user's and stay.
std::vector<std::string> visible_entries(const Path& folder) {
  std::vector<std::string> names;
  for (const Path& entry : list_folder(folder)) {
    std::string name = entry.filename();
    if (!name.starts_with('.') && name != "lost+found") names.push_back(std::move(name));
  }
  return names;
}

// A folder looks like a model once it has this file, which therefore moves in last and out first.
bool is_entry_point(const std::string& name) { return name == kConfigFile || is_first_gguf_file(name); }

bool has_entry_point(const Path& folder) {
  return is_folder(folder) && std::ranges::any_of(visible_entries(folder), is_entry_point);
}

// The shell or a scheduler makes such a file before tare starts.
bool is_log(const std::string& name) {
  const Path path = lower_case(name);
  return path.extension() == ".log" || path.extension() == ".out" || path.extension() == ".err" ||
         path.stem() == "log" || path.stem() == "stdout" || path.stem() == "stderr";
}

// Unlike path_exists, it is true for a broken link.
bool is_taken(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

// A subfolder that is left empty goes too.
void move_file(const std::string& name, const Path& from, const Path& to) {
  make_folders((to / name).parent_path());
  rename_path(from / name, to / name);
  for (Path inner = Path(name).parent_path(); !inner.empty(); inner = inner.parent_path())
    remove_if_empty(from / inner);
}

[[noreturn]] void refuse_model(const Path& output, const std::string& name, bool has_manifest) {
  throw Error({.file = output,
               .cause = has_manifest
                            ? fmt::format("it holds {}, which tare did not write or which has changed since", name)
                            : fmt::format("it holds {}, of a model that tare did not write", name),
               .remedy = has_manifest ? "choose a new or empty folder, or move that file away"
                                      : "choose a new or empty folder"});
}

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
  was_begun_ = path_exists(work_);
  const bool is_surveyed = is_folder(output_) && !was_begun_;
  if (is_surveyed) survey(overwrite);  // Nothing may be made in a folder that is then refused.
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
    unfinished_ = path_exists(work_ / kMovingMark) && !has_entry_point(output_);
    undo_moves();
    if (!is_surveyed) survey(overwrite);
    if (!is_file(state_file())) clear();
  } catch (...) {
    clean_up();
    throw;
  }
}

// After an interrupted commit, this moves the new files back to staging, and sets the remaining old ones aside.
void Staging::undo_moves() const {
  const std::string mark = is_file(work_ / kMovingMark) ? read_file(work_ / kMovingMark, 64 * kMiB) : "";
  if (mark.empty()) return;
  std::vector<std::string> old;
  std::vector<std::string> staged;
  if (mark.ends_with('\n')) {
    for (const std::string_view line : split(trim(mark), '\n')) {
      if (!line.empty()) (line[0] == '-' ? old : staged).emplace_back(line.substr(1));
    }
  } else {  // Release 0.1 listed only the new names, divided by slashes. It had set the old config.json aside first.
    for (const std::string_view name : split(mark, '/')) staged.emplace_back(name);
    for (const std::string& name : visible_entries(output_)) {
      if (is_safetensors_part(name) || std::ranges::count(staged, name) > 0) old.push_back(name);
    }
  }
  const auto move_all = [&](const std::vector<std::string>& names, const Path& to) {
    for (const std::string& name : names) {
      if (is_inner_name(name) && !path_exists(to / name) && path_exists(output_ / name)) move_file(name, output_, to);
    }
  };
  if (!has_entry_point(folder())) {
    clear();  // It had made its last move.
  } else if (unfinished_) {
    move_all(staged, folder());
    move_all(old, work_ / kAside);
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
  try_remove(state_file());  // The state goes first, since it must never outlast the files that it refers to.
  try_remove(unfinished_ ? folder() : work_);
  for (const Path& made : created_) remove_if_empty(made);
}

void Staging::survey(bool overwrite) {
  for (const std::string& name : find_own_files(output_)) own_.emplace(name, FileStamp(output_ / name));
  const std::vector<std::string> entries = visible_entries(output_);
  const auto is_users = [&](const std::string& name) { return !own_.contains(name); };
  if (own_.empty() && !was_begun_) {
    const auto stray = std::ranges::find_if_not(entries, is_log);
    const auto is_weights = [](const std::string& name) { return name != kConfigFile && is_model_part(name); };
    if (stray != entries.end() && std::ranges::none_of(entries, is_weights)) {
      throw Error({.file = output_,
                   .cause = fmt::format("it holds {}, and is not a checkpoint", *stray),
                   .remedy = "choose a new or empty folder"});
    }
  }
  for (const std::string& name : entries) {
    if (is_users(name) && is_model_part(name)) refuse_model(output_, name, own_.contains(kManifestFile));
  }
  if (overwrite || unfinished_ || std::ranges::all_of(entries, is_users)) return;
  throw Error({.file = output_,
               .cause = "it already holds a finished checkpoint that tare wrote",
               .remedy = "pass --overwrite to replace it, or choose another output folder"});
}

bool Staging::is_own(const std::string& name) const {
  const auto found = own_.find(name);
  return found != own_.end() && is_plain_file(output_, name) && found->second.same_as(FileStamp(output_ / name));
}

bool Staging::has_made(const Path& folder) const {
  const Path real = real_path(folder);
  if (std::ranges::count(created_, real) > 0) return true;
  if (!was_begun_ || !is_within(output_, real)) return false;
  for (Path inner = real_path(output_); inner != real; inner = inner.parent_path()) {
    if (list_folder(inner.parent_path()).size() > 1) return false;
  }
  return true;
}

std::vector<std::string> Staging::give_way() const {
  const auto refuse = [&](const Path& name) {
    throw Error({.file = output_ / name,
                 .cause = "the output needs this name, and tare did not write what has it, or that has changed since",
                 .remedy = "move it away and run the command again, or choose another output folder"});
  };
  std::vector<std::string> dropped;
  for (const std::string& name : files_below(folder())) {
    for (Path inner = Path(name).parent_path(); !inner.empty(); inner = inner.parent_path()) {
      const Path path = output_ / inner;
      if (is_taken(path) && (!is_folder(path) || real_path(path) != real_path(output_) / inner)) refuse(inner);
    }
    if (!is_taken(output_ / name) || is_own(name)) continue;
    if (is_plain_file(output_, name) && same_contents(output_ / name, folder() / name)) continue;
    if (!is_document(Path(name).filename().native()) && name != kModelCardSection) refuse(name);
    remove_path(folder() / name);
    dropped.push_back(name);
  }
  return dropped;
}

void Staging::require_space(int64_t bytes) const {
  require_disk_space(output_, bytes, "the job", "free some space, or write to another disk");
}

void Staging::commit(const std::map<std::string, uint32_t>& checksums) {
  committing_ = true;
  if (!world().leads()) lock_.reset();  // NFS would keep an open file, and so its folder.
  world().wait();
  if (!world().leads()) return;
  // The user may have written to the output during the run.
  for (const std::string& name : visible_entries(output_)) {
    if (is_model_part(name) && !is_own(name)) refuse_model(output_, name, true);
  }
  remove_path(folder() / kManifestFile);
  give_way();
  write_manifest(folder(), checksums);
  std::vector<std::string> staged = files_below(folder());
  std::vector<std::string> old;
  for (const auto& [name, stamp] : own_) {
    if (is_own(name)) old.push_back(name);
  }
  for (const std::string& name : staged) {
    if (is_taken(output_ / name) && !is_own(name)) old.push_back(name);  // It has the same bytes.
  }
  std::ranges::stable_partition(old, is_entry_point);
  std::ranges::stable_partition(staged, std::not_fn(is_entry_point));
  move_into_place(old, staged);
  committed_ = true;
}

void Staging::move_into_place(const std::vector<std::string>& old, const std::vector<std::string>& staged) {
  const Path aside = work_ / kAside;
  remove_path(aside);
  make_folders(aside);
  std::string mark;
  for (const std::string& name : old) mark += fmt::format("-{}\n", name);
  for (const std::string& name : staged) mark += fmt::format("+{}\n", name);
  replace_file(work_ / kMovingMark, mark);
  sync_folder(work_);
  const bool was_unfinished = std::exchange(unfinished_, true);
  size_t moved_out = 0;
  size_t moved_in = 0;
  try {
    for (; moved_out < old.size(); ++moved_out) move_file(old[moved_out], output_, aside);
    sync_folder(output_);  // After a power cut, the old config.json must not be found beside new weights.
    while (moved_in < staged.size()) {
      const Path name = staged[moved_in];
      if (is_entry_point(name)) sync_folder(output_);
      move_file(name, folder(), output_);
      ++moved_in;
      if (name.has_parent_path()) sync_folder(output_ / name.parent_path());
    }
    sync_folder(output_);
  } catch (const Error&) {
    // The moves are undone in reverse, so that the new config.json goes first and the old one returns last.
    while (moved_in > 0) move_file(staged[--moved_in], output_, folder());
    while (moved_out > 0) move_file(old[--moved_out], aside, output_);
    unfinished_ = was_unfinished;
    throw;
  }
  unfinished_ = false;
}

}  // namespace tare
