// Builds an output out of sight and then moves it into place, so that it is either complete or does not load.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "pipeline/resume/source_watch.h"

namespace tare {

// The staging folder is hidden inside the output, because the output may be a mount point or have a read-only parent. A
// commit moves the files up, config.json last, and replaces only files that tare wrote. If it fails, it puts the old
// files back. Without a commit, all that this run made is removed, unless it has saved a state to resume from. With
// several ranks, the first does all this.
class Staging {
 public:
  // Refuses an output that is in use, that holds a model which tare did not write, that is some other folder of the
  // user's, or that is finished and not to be overwritten.
  Staging(Path output, bool overwrite);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  Path folder() const { return work_ / "files"; }
  // This folder is for files that are not part of the output.
  Path scratch() const { return work_ / "scratch"; }
  Path state_file() const { return scratch() / "resume.json"; }
  const Path& output() const { return output_; }
  // Whether the folder is there only to hold the output, so that the user did not mean it as the place of an input.
  bool has_made(const Path& folder) const;
  // Empties both folders.
  void clear() const;
  // Throws an Error if the output would replace `input`.
  static void protect(const Path& input, const Path& output);
  void require_space(int64_t bytes) const;
  // Drops each staged document, such as a README, whose place the user's own has taken, and returns their names. Any
  // other file of the user's that is in the way is an Error.
  std::vector<std::string> give_way() const;
  // Every rank calls it, and the first does the work. `checksums` holds any that are known already.
  void commit(const std::map<std::string, uint32_t>& checksums = {});
  bool is_committing() const { return committing_; }

 private:
  void begin(bool overwrite);
  void undo_moves() const;
  void survey(bool overwrite);
  bool is_own(const std::string& name) const;
  void move_into_place(const std::vector<std::string>& old, const std::vector<std::string>& staged);
  void clean_up() noexcept;

  Path output_;
  Path work_;
  std::vector<Path> created_;  // This run made these of the output and its parents, innermost first.
  std::optional<File> lock_;   // It keeps other runs out. Every rank holds one, in case it outlives the first.
  std::map<std::string, FileStamp> own_;  // The output held these files of tare's at the start.
  bool was_begun_ = false;                // An earlier run has left its work folder.
  bool unfinished_ = false;               // The output holds a part of a checkpoint.
  bool committing_ = false;
  bool committed_ = false;
};

}  // namespace tare
